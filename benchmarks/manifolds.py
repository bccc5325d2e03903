"""Train a linear and a multi-scale manifold, each with and without a refiner, and score simulated MRI with them."""

import argparse
from pathlib import Path

import numpy as np
import torch
from common import injflow, print_table

from injflow import save_prior, train
from injflow.evaluation.scores import psnr
from injflow.io.readers import read_images
from injflow.jobs.score import score_file
from injflow.model.presets import PRESETS, unrolled_for

MANIFOLDS = {"principal axes": ("default", "reverse"), "multi-scale": ("trumpet", "joint")}
LATENT_DIM, SCANS = 48, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="training images, with values from 0 to 1")
    parser.add_argument("validation", type=Path, help="other images, to simulate scans of")
    parser.add_argument("--minutes", type=float, default=3, help="for each prior (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=Path("data/manifolds"))
    arguments = parser.parse_args()
    scan, path, result = (arguments.out / name for name in ("scan.h5", "prior.h5", "result.h5"))
    arguments.out.mkdir(parents=True, exist_ok=True)
    found, unseen = read_images(arguments.images), read_images(arguments.validation).images
    rows: list[dict[str, object]] = []
    shape, unseen = found.images.shape[1:], unseen[:: max(1, len(unseen) // SCANS)][:SCANS]
    np.save(arguments.out / "unseen.npy", unseen)
    injflow("simulate", arguments.out / "unseen.npy", "--operator", "mri", "--out", scan)
    for name, (preset, order) in MANIFOLDS.items():
        for refiner in (None, unrolled_for(shape, arguments.minutes)):
            architecture = PRESETS[preset](shape, LATENT_DIM).model_copy(update={"refiner": refiner})
            settings = {"architecture": architecture, "order": order, "minutes": arguments.minutes}
            prior = train(found.images, subjects=found.subjects, **settings)
            save_prior(prior, path)
            cost, scores = injflow("reconstruct", scan, "--prior", path, "--out", result), score_file(result)
            projected = prior.flow.project(torch.from_numpy(unseen))
            rows.append(
                {
                    "manifold": name,
                    "refiner": "no" if refiner is None else "yes",
                    "PSNR of the range": f"{psnr(prior.clip(projected).numpy(), unseen):.2f}",
                    "PSNR": f"{scores['psnr']:.2f}",
                    "coverage": scores["coverage"],
                    "interval score": scores["interval_score"],
                    "s per image": f"{cost.seconds / len(unseen):.2f}",
                }
            )
    print_table(rows)


if __name__ == "__main__":
    main()
