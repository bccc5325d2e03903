"""One Dask worker against two, each with one thread, on the same reconstruction.

python benchmarks/cluster.py [--count N] [--size N] [--prior PRIOR.h5] [--track]

The times are of the whole command, with the cluster's start. Run it on an idle machine with two cores or more.
"""

import argparse
from pathlib import Path

import h5py
import numpy as np
from common import injflow, print_table

from injflow.phantoms import phantoms

_TRAINING_IMAGES = 2000


def largest_difference(first: Path, second: Path) -> float:
    with h5py.File(first) as one, h5py.File(second) as other:
        return max(
            float(np.abs(one["summary"][name][()] - values[()]).max()) for name, values in other["summary"].items()
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=320, help="scans; one worker should need several minutes for them")
    parser.add_argument("--size", type=int, default=64, help="side of the phantoms")
    parser.add_argument("--prior", type=Path, help="of that size (default: train one on phantoms)")
    parser.add_argument("--minutes", type=float, default=1.0, help="to train that prior")
    parser.add_argument("--track", action="store_true", help="run as a Prefect flow, with a temporary server")
    parser.add_argument("--out", type=Path, default=Path("data/cluster"))
    arguments = parser.parse_args()
    out, prior = arguments.out, arguments.prior or arguments.out / "prior.h5"
    out.mkdir(parents=True, exist_ok=True)
    if arguments.prior is None:
        np.save(out / "train.npy", phantoms(_TRAINING_IMAGES, arguments.size, seed=0))
        budget = "--minutes", arguments.minutes, "--device", "cpu"
        injflow("train", out / "train.npy", "--arch", "fixed", *budget, "--out", prior)
    np.save(out / "unseen.npy", phantoms(arguments.count, arguments.size, seed=1))
    injflow("simulate", out / "unseen.npy", "--operator", "mri", "--out", out / "scans.h5")

    job = "reconstruct", out / "scans.h5", "--prior", prior, "--device", "cpu", *["--track"] * arguments.track
    seconds = {count: injflow(*job, "--workers", count, "--out", out / f"{count}.h5").seconds for count in (1, 2)}
    print_table(
        [
            {
                "workers": count,
                "seconds": f"{taken:.0f}",
                "speed-up": f"{seconds[1] / taken:.2f}",
                "largest difference in a map": f"{largest_difference(out / '1.h5', out / f'{count}.h5'):.1g}",
            }
            for count, taken in seconds.items()
        ]
    )


if __name__ == "__main__":
    main()
