"""Time one method on a measurement file, in a process of its own and apart from its set-up, for `speed.py`.

It uses only long-standing parts of the package, so that `PYTHONPATH` can point at another checkout.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from injflow.core.settings import ReconstructSettings
from injflow.io.storage.measurement import load_measurements
from injflow.jobs.solve import Models, solve
from injflow.physics.scans import ScanBatch

Method = Callable[[ScanBatch], dict[str, Tensor]]
_MAPS = "mean", "std", "lower", "upper"


def clock(device: torch.device) -> float:
    """The time, once the device has done all that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def product(scan: Path, models: Models, draws: int, device: torch.device) -> Method:
    def method(scans: ScanBatch) -> dict[str, Tensor]:
        posterior = solve(scan, scans, models, ReconstructSettings(draws=draws), device)
        return {name: getattr(posterior, name) for name in _MAPS}

    return method


def diffpir(scan: Path, weights: Path | None, settings: list[float], draws: int, device: torch.device) -> Method:
    """Its time does not depend on its `weights`, which may therefore be left random."""
    # It imports deepinv, which the product's process may do without.
    import peers

    first = load_measurements(scan, slice(1))
    physics, network = first.operator.physics(), peers.small_drunet(first.image_shape[0]).to(device).eval()
    if weights is not None:
        network.load_state_dict(torch.load(weights, "cpu", weights_only=True))

    def method(scans: ScanBatch) -> dict[str, Tensor]:
        y, chosen = torch.from_numpy(scans.y).to(device), dict(zip(("lambda_", "zeta"), settings, strict=True))
        std, mean = torch.std_mean(peers.diffpir(network, physics, y, float(scans.noise_std), draws, **chosen), 1)
        reach = NormalDist().inv_cdf(0.95) * std
        return dict(zip(_MAPS, (x.clamp(0, 1) for x in (mean, std, mean - reach, mean + reach)), strict=True))

    return method


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("out", type=Path, help="an .npz for the maps, `seconds` for each slice, and `set_up`")
    parser.add_argument("--count", type=int, required=True, help="slices to time")
    parser.add_argument("--draws", type=int, required=True)
    parser.add_argument("--device", type=torch.device, required=True)
    parser.add_argument("--prior", type=Path)
    parser.add_argument("--guide", type=Path)
    parser.add_argument(
        "--diffpir", type=float, nargs=2, metavar=("LAMBDA", "ZETA"), help="--prior is then its weights"
    )
    arguments = parser.parse_args()
    scan, count, device = arguments.scan, arguments.count, arguments.device
    if arguments.diffpir:
        method = diffpir(scan, arguments.prior, arguments.diffpir, arguments.draws, device)
    else:
        method = product(scan, Models(arguments.prior, arguments.guide), arguments.draws, device)
    # An accelerator prepares for each size of batch, so it is warmed up with a whole one.
    warm_up, seconds = min(count, torch.get_num_threads()) if device.type == "cpu" else count, []
    for rows in (warm_up, count):
        scans, began = load_measurements(scan, slice(rows)), clock(device)
        maps = {name: values.cpu().numpy() for name, values in method(scans).items()}
        seconds.append(clock(device) - began)
    each = seconds[1] / count
    times = {"seconds": np.array(each), "set_up": np.array(max(0, seconds[0] - warm_up * each))}
    np.savez(arguments.out, allow_pickle=False, **times, **maps)


if __name__ == "__main__":
    main()
