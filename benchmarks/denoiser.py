"""PSNR of `injflow.Denoiser` beside deepinv's denoisers, alone and in DPIR. BM3D and wavelets need `pip install ptwt`.

The images are in [0, 1]. TV and wavelets take a weight and no noise level, so each gets the best of several.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import deepinv
import numpy as np
import torch
from common import print_table
from torch import Tensor

import injflow

LEVELS = (0.02, 0.05, 0.1, 0.2)
WEIGHTS = (0.4, 0.6, 0.9, 1.3, 2.0)
"""In units of the noise level."""
BLUR, KEPT, DPIR_NOISE = 1.5, 0.7, 0.02
"""The blur's standard deviation in pixels, the share of pixels that inpainting is given, and the noise of both."""
Denoise = Callable[[Tensor, float], Tensor]


def total_variation(weight: float, y: Tensor, sigma: float) -> Tensor:
    return deepinv.models.TVDenoiser(n_it_max=100)(y, weight * float(sigma))


def wavelets(weight: float, y: Tensor, sigma: float) -> Tensor:
    return deepinv.models.WaveletDenoiser(level=3, wv="db4")(y, weight * float(sigma))


def psnr(estimate: Tensor, truth: Tensor) -> float:
    return float(-10 * (estimate - truth).square().mean((1, 2, 3)).log10().mean())


def row(choices: list[Denoise], x: Tensor) -> dict[str, object]:
    noise, scores = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)), dict[str, object]()
    began = time.process_time()
    for sigma in LEVELS:
        scores[f"σ = {sigma}"] = f"{max(psnr(denoise(x + sigma * noise, sigma), x) for denoise in choices):.1f}"
    each = (time.process_time() - began) / (len(x) * len(LEVELS) * len(choices))
    problems = {
        "deblurring": deepinv.physics.BlurFFT(
            x.shape[1:], deepinv.physics.functional.gaussian_blur(sigma=(BLUR, BLUR))
        ),
        "inpainting": deepinv.physics.Inpainting(x.shape[1:], KEPT, rng=torch.Generator().manual_seed(1)),
    }
    for name, physics in problems.items():
        y = physics.A(x) + DPIR_NOISE * noise
        scores[name] = f"{max(psnr(deepinv.optim.DPIR(DPIR_NOISE, denoise)(y, physics), x) for denoise in choices):.1f}"
    return scores | {"ms an image": f"{1e3 * each:.0f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="IMAGES.npz", help="with 8-bit (B, H, W) `images`")
    parser.add_argument("--count", type=int, default=4, help="images of each file, evenly spread")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    denoisers: dict[str, list[Denoise]] = {
        "injflow": [injflow.Denoiser()],
        "BM3D": [deepinv.models.BM3D(use_legacy=False)],
        "TV": [partial(total_variation, weight) for weight in WEIGHTS],
        "wavelets": [partial(wavelets, weight) for weight in WEIGHTS],
    }
    rows = []
    for file in options.files:
        images = np.load(file)["images"]
        chosen = (2 * np.arange(options.count) + 1) * len(images) // (2 * options.count)
        x = torch.from_numpy(images[chosen] / 255).float()[:, None]
        rows += [{"images": file.stem, "denoiser": name} | row(choices, x) for name, choices in denoisers.items()]
    print_table(rows)


if __name__ == "__main__":
    main()
