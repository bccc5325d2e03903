"""Train one prior on Fashion-MNIST, reconstruct three kinds of measurement with it, and print the scores."""

import argparse
from pathlib import Path

from common import injflow, print_table

from injflow.evaluation.scores import score
from injflow.io.storage.result import read_result

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CASES = {
    "fashion_cs10": ("--operator", "matrix", "--fraction", 0.1),
    "fashion_cs25": ("--operator", "matrix", "--fraction", 0.25),
    "fashion_hole": ("--operator", "mask", "--hole", 14),
}


def fashion_arguments(description: str, minutes: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=DEBIAN_FOLDER, help="folder of IDX files (default: %(default)s)")
    parser.add_argument("--cases", type=Path, help="folder of NAME.h5 files (default: simulate 64 test images)")
    parser.add_argument("--minutes", type=float, default=minutes, help="for each prior (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=Path("data/benchmark"))
    return parser


def train_on_fashion(arguments: argparse.Namespace, preset: str) -> Path:
    images, prior = (
        arguments.data / "train-images-idx3-ubyte.gz",
        arguments.out / f"{preset}_{arguments.minutes:g}min.h5",
    )
    injflow("train", images, "--minutes", arguments.minutes, "--arch", preset, "--out", prior)
    return prior


def case_file(arguments: argparse.Namespace, name: str) -> Path:
    case = (arguments.cases or arguments.out) / f"{name}.h5"
    if arguments.cases is None:
        injflow("simulate", arguments.data / "t10k-images-idx3-ubyte.gz", "--count", 64, *CASES[name], "--out", case)
    return case


def reconstruction_row(case: Path, result: Path, *flags: object) -> dict[str, object]:
    cost = injflow("reconstruct", case, *flags, "--out", result)
    scores = score(read_result(result))
    return {
        "PSNR": f"{scores['psnr']:.2f}",
        "coverage": scores.get("coverage", "–"),
        "interval score": scores.get("interval_score", "–"),
        "projection PSNR": f"{scores['projection_psnr']:.2f}",
        "converged": f"{scores['converged']} of {scores['images']}",
        "s per image": f"{cost.seconds / scores['images']:.2f}",
        "peak GB": f"{cost.peak_gb:.2f}",
    }


def main() -> None:
    parser = fashion_arguments(__doc__, minutes=10)
    parser.add_argument("--prior", type=Path, help="use this prior, and do not train")
    arguments = parser.parse_args()
    prior = arguments.prior or train_on_fashion(arguments, "default")
    rows = []
    for name in CASES:
        row = reconstruction_row(case_file(arguments, name), arguments.out / f"{name}_result.h5", "--prior", prior)
        rows.append({"case": f"`{name}`", **row})
    print_table(rows)


if __name__ == "__main__":
    main()
