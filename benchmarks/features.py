"""Add a bright disc to held-out images, and see how much of it the prior and the guide each find."""

import argparse
from itertools import product
from pathlib import Path

import torch
from common import print_table
from figures import Z_90
from torch import Tensor

import injflow
from injflow.io.readers import read_images
from injflow.io.storage.measurement import load_measurements

RADII, CONTRASTS = (1.0, 2.0, 4.0), (0.1, 0.3)


def discs(images: Tensor, radius: float, contrast: float) -> Tensor:
    """A mask for each image, at a random place on the object where the disc stays below 1."""
    rows, columns = torch.meshgrid(*map(torch.arange, images.shape[-2:]), indexing="ij")
    reach = 2 * int(radius) + 1
    brightest, darkest = (sign * torch.max_pool2d(sign * images, reach, 1, reach // 2) for sign in (1, -1))
    suitable = ((darkest > 0.1) & (brightest < 1 - contrast)).flatten(1) + 1e-9
    places = torch.multinomial(suitable, 1)[:, 0, None, None]
    distance = (rows - places // rows.shape[1]).square() + (columns - places % rows.shape[1]).square()
    return (distance <= radius**2)[:, None].float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="that neither model has seen, with values from 0 to 1")
    for name in ("--prior", "--guide", "--like"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--count", type=int, default=24, help="images for each disc (default: %(default)s)")
    arguments = parser.parse_args()
    prior, like = injflow.load_prior(arguments.prior), load_measurements(arguments.like)
    guides = {"prior": None, "guide": injflow.load_guide(arguments.guide)}
    physics, stack = like.operator.physics(torch.device("cpu")), torch.from_numpy(read_images(arguments.images).images)
    torch.manual_seed(0)
    images = stack[torch.randperm(len(stack))[: arguments.count]]
    clean = physics.A(images)
    noise = float(like.noise_std) * torch.randn_like(clean) * torch.tensor(like.operator.measured)

    def results(x: Tensor) -> dict[str, injflow.Result]:
        y = physics.A(x) + noise
        return {
            name: injflow.reconstruct(y, physics, prior, guide=guide, noise_std=like.noise_std, draws=32)
            for name, guide in guides.items()
        }

    plain, rows = results(images), []
    for radius, contrast in product(RADII, CONTRASTS):
        mask = discs(images, radius, contrast)
        truth, weights = (images + contrast * mask).clamp(max=1), mask / mask.sum((1, 2, 3), keepdim=True)
        row: dict[str, object] = {"radius": f"{radius:g}", "contrast": contrast}
        for name, result in results(truth).items():
            kept = ((result.mean - plain[name].mean) * weights).sum() / ((truth - images) * weights).sum()
            assert result.draws is not None
            spread, centre = torch.std_mean((result.draws * weights[:, None]).sum((2, 3, 4)), 1)
            held = (centre - (truth * weights).sum((1, 2, 3))).abs() <= Z_90 * spread
            row |= {f"{name}: contrast kept": f"{kept:.2f}", f"{name}: interval holds": f"{held.float().mean():.2f}"}
        rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    main()
