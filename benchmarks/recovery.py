"""Recover ReLU networks with torch's default initialisation from queries, and print how many copies agree."""

import argparse
import time
from itertools import pairwise
from statistics import median

import torch
from common import print_table
from torch import nn

from injflow.research.recovery import recover_weights

# Each network's sizes from input to output, and whether it has biases.
NETWORKS = [
    ((1, 8, 1), True),
    ((2, 5, 1), True),
    ((4, 16, 8), True),
    ((10, 20, 3), True),
    ((3, 7, 15, 20), True),
    ((3, 7, 15, 20), False),
    ((3, 7, 15, 1), True),
    ((3, 7, 15, 1), False),
    ((1, 6, 6, 2), True),
    ((2, 4, 3, 1), True),
    ((10, 20, 10, 4), True),
]
TEST_INPUTS = 100_000


def network(sizes: tuple[int, ...], bias: bool) -> nn.Module:
    layers = [module for a, b in pairwise(sizes) for module in (nn.Linear(a, b, bias=bias), nn.ReLU())]
    return nn.Sequential(*layers[:-1]).double()


@torch.no_grad()
def measure(sizes: tuple[int, ...], bias: bool, seeds: range) -> dict[str, object]:
    errors, claims, queries, seconds = [], [], [], []
    for seed in seeds:
        torch.manual_seed(seed)
        f = network(sizes, bias)
        began = time.monotonic()
        copy = recover_weights(f, sizes[0], seed=seed)
        seconds.append(time.monotonic() - began)
        x = torch.randn(TEST_INPUTS, sizes[0], dtype=torch.float64)
        errors.append(float((copy(x) - f(x)).abs().max()))
        claims.append(copy.report.agrees)
        queries.append(copy.queries)
    return {
        "network": "→".join(map(str, sizes)) + ("" if bias else ", no biases"),
        "agree to 1e-5": f"{sum(error <= 1e-5 for error in errors)} of {len(seeds)}",
        "false claims": sum(claim and error > 1e-5 for claim, error in zip(claims, errors, strict=True)),
        "worst error": f"{max(errors):.0e}",
        "median queries": f"{median(queries):,.0f}",
        "median s": f"{median(seconds):.2f}",
        "longest s": f"{max(seconds):.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="networks of each shape (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print_table([measure(sizes, bias, seeds) for sizes, bias in NETWORKS])


if __name__ == "__main__":
    main()
