"""Train one prior on Fashion-MNIST, reconstruct three kinds of measurement with it, and print the scores."""

import argparse
from pathlib import Path

from common import FASHION_MNIST, injflow, print_table

from injflow.scores import score
from injflow.storage.result import read_result

CASES = {
    "fashion_cs10": ("--operator", "matrix", "--fraction", 0.1),
    "fashion_cs25": ("--operator", "matrix", "--fraction", 0.25),
    "fashion_hole": ("--operator", "mask", "--hole", 14),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=FASHION_MNIST, help="folder of IDX files (default: %(default)s)")
    parser.add_argument("--cases", type=Path, help="folder of NAME.h5 files (default: simulate 64 test images)")
    parser.add_argument("--prior", type=Path, help="use this prior, and do not train")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--out", type=Path, default=Path("data/benchmark"))
    arguments = parser.parse_args()

    prior = arguments.prior or arguments.out / "fashion.h5"
    if arguments.prior is None:
        injflow("train", arguments.data / "train-images-idx3-ubyte.gz", "--minutes", arguments.minutes, "--out", prior)
    rows: list[dict[str, object]] = []
    for name, operator in CASES.items():
        case, result = (arguments.cases or arguments.out) / f"{name}.h5", arguments.out / f"{name}_result.h5"
        if arguments.cases is None:
            injflow("simulate", arguments.data / "t10k-images-idx3-ubyte.gz", "--count", 64, *operator, "--out", case)
        cost = injflow("reconstruct", case, "--prior", prior, "--out", result)
        scores = score(read_result(result))
        rows.append(
            {
                "case": f"`{name}`",
                "PSNR": scores["psnr"],
                "coverage": scores["coverage"],
                "interval score": scores["interval_score"],
                "projection PSNR": scores["projection_psnr"],
                "converged": f"{scores['converged']} of {scores['images']}",
                "s per image": f"{cost.seconds / scores['images']:.2f}",
                "peak GB": f"{cost.peak_gb:.2f}",
            }
        )
    print_table(rows)


if __name__ == "__main__":
    main()
