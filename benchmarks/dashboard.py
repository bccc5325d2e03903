"""How long the dashboard's queue takes to open with many results, in Chromium.

python benchmarks/dashboard.py [--results 1000] [--slices 4] [--size 64]
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import print_table
from playwright.sync_api import Browser, sync_playwright

from injflow.io.storage import hdf5
from injflow.io.storage.result import write_result

REPEATS = 5
# The queue reads no draw, so more would only fill the disk.
DRAWS = 2


def write_results(folder: Path, count: int, slices: int, size: int) -> None:
    random = np.random.default_rng(0)
    for number in range(count):
        mean, spread = random.random((slices, 1, size, size), np.float32), random.uniform(0.01, 0.12)
        chunk = dict.fromkeys(("mean", "lower", "upper", "projection", "naive"), mean) | {
            "std": spread * mean,
            "draws": np.stack([mean] * DRAWS, 1),
            "latent": np.zeros((slices, DRAWS, 32)),
            "log_prior": np.zeros((slices, DRAWS)),
            "elbo": np.zeros((slices, 240)),
            "misfit": random.lognormal(0, 0.3, slices),
            "converged": random.random(slices) > 0.02,
            "out_of_distribution": random.random(slices) < 0.02,
        }
        write_result(folder / f"scan-{number:05}.h5", [chunk], slices, 0.9, {"x_true": mean}, hdf5.provenance({}, {}))


def seconds_to_open(browser: Browser, address: str, count: int) -> float:
    """In a window with an empty cache, from asking for the page until its rows are there and all results count."""
    with browser.new_context(viewport={"width": 1366, "height": 768}) as window:
        page = window.new_page()
        began = time.monotonic()
        page.goto(address, wait_until="commit")
        page.wait_for_function(
            "total => document.querySelector('#queue-rows a') && document.body.textContent.includes(total)",
            arg=f"{count:,} result",
            timeout=0,
        )
        return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("results", 1000), ("slices", 4), ("size", 64)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_results(Path(folder), arguments.results, arguments.slices, arguments.size)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        command = [sys.executable, "-m", "injflow", "dashboard", folder, "--port", "0"]
        began = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                (address,) = re.findall(r"http://\S+", server.stdout.readline())
                start = time.monotonic() - began
                first, *later = (seconds_to_open(browser, address, arguments.results) for _ in range(1 + REPEATS))
            finally:
                server.terminate()
    times = {"server start": start, "first opening": first, f"median of {REPEATS} more": statistics.median(later)}
    described = {"results": f"{arguments.results:,} of {arguments.slices}×{arguments.size}×{arguments.size}"}
    print_table([{**described, **{name: f"{seconds:.1f} s" for name, seconds in times.items()}}])


if __name__ == "__main__":
    main()
