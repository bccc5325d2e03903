"""A user's deepinv physics: complex ones work, and those that cannot be used are refused with the cause."""

import deepinv
import numpy as np
import pytest
import torch
from helpers import rms

import injflow
from injflow.phantoms import phantoms
from injflow.physics.operators.adapter import spec_of

QUICK = {"draws": 2, "self_check": False, "svi_steps": 2, "device": "cpu", "noise_std": 0.005}
MAGNITUDE = torch.from_numpy(phantoms(1, 32, seed=5))[None] / 255
PHASE = torch.linspace(-2, 2, 32).expand(1, 1, 32, 32)
MASK = (torch.rand(32, 32, generator=torch.Generator().manual_seed(0)) < 0.5) | (torch.fft.fftfreq(32).abs() < 0.1)


def on_complex_tensors():
    return deepinv.physics.LinearPhysics(
        lambda x, **_: MASK * torch.fft.fft2(x, norm="ortho"), lambda y, **_: torch.fft.ifft2(MASK * y, norm="ortho")
    )


@pytest.mark.parametrize("method", ["full", "tv"])
def test_an_operator_on_complex_tensors_keeps_the_phase(method):
    physics = on_complex_tensors()
    result = injflow.reconstruct(physics.A(torch.polar(MAGNITUDE, PHASE)), physics, method=method, **QUICK)
    assert rms(result.mean - MAGNITUDE) < 0.5 * rms(result.naive - MAGNITUDE)
    assert rms((result.phase - PHASE)[MAGNITUDE > 0.3]) < 0.06


def test_a_calibration_on_two_channels_serves_an_operator_on_complex_tensors():
    physics, truth = on_complex_tensors(), torch.polar(MAGNITUDE, PHASE)
    images = torch.cat([truth.real, truth.imag], 1).expand(4, -1, -1, -1) * torch.linspace(0.9, 1, 4).view(-1, 1, 1, 1)
    settings = QUICK | {"steps": 6, "level": 0.5}
    calibration = injflow.calibrate(images, physics, **settings)
    assert injflow.reconstruct(physics.A(truth), physics, calibration=calibration, **settings).calibrated


def halved(x, **_):
    return x / 2


@pytest.mark.parametrize(
    ("physics", "cause"),
    [
        (torch.eye(3), "is a Tensor"),
        (deepinv.physics.Physics(halved), "is a Physics"),
        (deepinv.physics.LinearPhysics(lambda x, **_: x.abs(), halved), "not linear"),
        (deepinv.physics.LinearPhysics(lambda x, **_: x + 1, halved), "not linear"),
        (deepinv.physics.LinearPhysics(lambda x, **_: x * torch.rand(()), halved), "random"),
        (deepinv.physics.LinearPhysics(lambda x, **_: x * np.nan, halved), "NaN"),
        (deepinv.physics.LinearPhysics(lambda x, **_: 0 * x, halved), "measures nothing"),
        (deepinv.physics.LinearPhysics(lambda x, **_: torch.from_numpy(x.detach().numpy()), halved), "gradients"),
        (deepinv.physics.LinearPhysics(lambda x, **_: x[..., :5], halved), "y is 1×1×32×32"),
        (deepinv.physics.LinearPhysics(halved, lambda y, **_: y.flatten(1)), "B×C×H×W"),
        (deepinv.physics.LinearPhysics(halved, lambda y, **_: {}["oops"]), "oops"),
    ],
)
def test_an_operator_that_cannot_be_used_is_refused(physics, cause):
    with pytest.raises(injflow.InputError, match=cause):
        injflow.reconstruct(MAGNITUDE, physics, **QUICK)


def test_deepinvs_mri_becomes_our_own_unless_it_measures_something_else():
    class Shifted(deepinv.physics.MRI):
        def A(self, x, **kwargs):
            return super().A(x.roll(1, -1))

    y, like = torch.zeros(1, 2, 32, 32), torch.zeros(())
    kinds = [spec_of(kind(MASK.float()), y, like).kind for kind in (deepinv.physics.MRI, Shifted)]
    assert kinds == ["mri", "given"]
