"""A study whose slices have their own masks, coil maps, noise and gain.

Run as a script on a prior's file, it counts the operations and host transfers that the pretend device sees.
"""

import json
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from injflow.phantoms import phantoms
from injflow.physics.noise import GaussianNoise
from injflow.physics.scans import ScanBatch
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.mri import Mri, sampled_lines


def study(count, side, known_gain=True):
    rng, images = np.random.default_rng(0), torch.from_numpy(phantoms(count, side, seed=1))[:, None] / 255
    masks = np.stack([np.broadcast_to(sampled_lines(side, 3, rng), (side, side)) for _ in range(count)])
    maps = np.stack([np.rot90(ring_of_coils(2, (side, side)), k, (1, 2)) for k in range(count)])
    operator, noise = Mri((1, side, side), masks, maps), rng.uniform(0.0095, 0.0105, (count, 1, 1, 1, 1))
    y = operator.physics().A(images).numpy()
    y = ((y + noise * rng.standard_normal(y.shape)) * operator.measured).astype(np.float32)
    return ScanBatch(y, GaussianNoise(noise.astype(np.float32)), operator, 1.0 if known_gain else None)


def some(scans, rows):
    noise = GaussianNoise(scans.noise_std[rows])
    return replace(scans, y=scans.y[rows], noise=noise, operator=scans.operator.take(rows))


def counts(path):
    sys.path.append(str(Path(__file__).parents[1] / "cli"))
    import pretend_device as pretend

    import injflow
    from injflow.core.architecture import UnrolledSpec
    from injflow.core.settings import ReconstructSettings
    from injflow.inference.fixed_size import setup
    from injflow.inference.fixed_size.held_out import HeldOutStatistics
    from injflow.inference.fixed_size.linear import initial
    from injflow.inference.guide import Guide, with_guide
    from injflow.inference.reconstruct import reconstruct

    seen, dispatch = Counter(), pretend.dispatch

    def counted(function, arguments, keywords):
        output = dispatch(function, arguments, keywords)
        there = any(isinstance(each, pretend.Elsewhere) for each in arguments)
        seen.update(operations=int(there), transfers=int(pretend.waits_for(function, arguments, output)))
        return output

    pretend.dispatch = counted
    # How soon a solve settles depends on the scan, so each gets the same few steps. No scan is flagged.
    initial._SOLVER_STEPS, setup.held_out_statistics = 6, lambda *_: HeldOutStatistics(1e9, 0.5)
    prior, found = injflow.load_prior(path), {}
    guide = Guide(UnrolledSpec(stages=1, width=2), prior.image_shape, "", None).requires_grad_(False)
    scans = study(16, prior.image_shape[-1], known_gain=False)
    with pretend.Factories(), pretend.Literals():
        for name, model in (("alone", prior), ("guided", with_guide(prior, guide))):
            model = model.to(pretend.DEVICE)
            for count, draws, steps in ((2, 8, 1), (1, 8, 1), (2, 8, 1), (16, 8, 1), (2, 24, 1), (2, 8, 3)):
                settings = ReconstructSettings(draws=draws, rounds=1, svi_steps=steps, projection_steps=steps)
                seen.clear()
                reconstruct(model, some(scans, slice(count)).to(pretend.DEVICE), settings, checked=False)
                found[f"{name} {count} {draws} {steps}"] = dict(seen)
    return found


if __name__ == "__main__":
    print(json.dumps(counts(sys.argv[1])))
