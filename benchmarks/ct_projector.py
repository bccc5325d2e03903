"""The CPU time of CT's projector on one thread, for a parallel beam's evenly spaced views.

Without `--projector` it uses only long-standing parts of the package, so `PYTHONPATH` can point at another checkout.
"""

import argparse
import time
from unittest import mock

import numpy as np
import torch

from injflow.physics.projection import projector
from injflow.physics.specs import Ct


def measure(side: int, views: int, offset: float, batch: int, repeats: int) -> str:
    """The time to build the operator, and the median for one image's projection and back-projection."""
    Ct((1, 8, 8), np.zeros(1)).build(torch.zeros(()))  # This loads the modules.
    operator = Ct((1, side, side), np.arange(views) * 180 / views, centre_offset=offset)
    images, times = torch.rand(batch, 1, side, side), [time.process_time()]
    radon = operator.build(torch.zeros(()))
    times.append(time.process_time())
    for _ in range(repeats):
        radon.adjoint(radon.forward(images))
        times.append(time.process_time())
    build, *products = np.diff(times)
    kind = type(vars(radon)["projector"]).__name__
    return f"{side}×{views}, {kind}: {build:.2f} s to build, then {1e3 * np.median(products) / batch:.1f} ms an image"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["1024x720"], metavar="SIDExVIEWS")
    parser.add_argument("--offset", type=float, default=0.0, help="the detector's; any but 0 breaks the symmetries")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--projector", choices=["rays", "fourier"], help="in place of the geometry's own choice")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.projector:
        mock.patch.object(projector, "_suits_fourier", return_value=options.projector == "fourier").start()
    for size in options.sizes:
        side, views = map(int, size.split("x"))
        print(measure(side, views, options.offset, options.batch, options.repeats), flush=True)


if __name__ == "__main__":
    main()
