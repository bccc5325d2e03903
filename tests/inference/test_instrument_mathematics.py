"""The conventions of MRI's faults, and the gradient that fits them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from faulty_mri import GRID, SIDE, cartesian, moved
from scipy import ndimage

from injflow.core.registry import QUANTITY_NAMES
from injflow.inference.instrument import fit
from injflow.inference.preparation import Preparation
from injflow.io.importers.coils import to_kspace
from injflow.io.storage.prior import BUILTIN, read_prior
from injflow.physics.instrument import kspace_tests
from injflow.physics.instrument.base import Residuals, Round
from injflow.physics.instrument.mri import Motion
from injflow.physics.instrument.readings import Readings
from injflow.physics.operators.nufft import Nufft

LIKE = torch.ones((), dtype=torch.float64)
BLOBS = np.exp(-np.square(GRID - (6, -4)).sum(-1) / 12) + np.exp(-np.square(GRID - (-7, 2)).sum(-1) / 18) / 2
FULL = np.ones((SIDE, SIDE), bool)


def motion_in(scan, shots):
    [prepared] = Preparation(scan, LIKE)()
    residuals = Residuals(model=prepared.model, image=prepared.start, noise=prepared.model.noise, unit=1.0)
    return Motion(scan, residuals, shots)


def posed(image, translation, degrees):
    """SciPy turns anticlockwise about the middle of the array, so a row and a column make that the pixel N // 2."""
    turned = ndimage.rotate(np.pad(image, (0, 1)), degrees, reshape=False, order=5)[:-1, :-1]
    return ndimage.shift(turned, translation, order=5)


def mismatch(image, motion, readings, values):
    undone = motion.undone(readings, values)
    expected = Nufft(undone.points[None], torch.ones(1, 1, 1, 1).double(), image.shape).forward(
        torch.tensor(image + 0j)[None, None]
    )
    return float((undone.samples - expected).norm() / expected.norm())


def test_a_pose_turns_the_object_anticlockwise_and_then_moves_it_down_and_across():
    translations, degrees = np.array([[1.0, -0.5], [-2.0, 1.5]]), np.array([-8.0, 12.0])
    images = [posed(BLOBS, *pose) for pose in zip(translations, degrees, strict=True)]
    kspace = np.where(np.arange(SIDE) % 2 == 0, *to_kspace(np.stack(images)))[None]
    scan = cartesian(kspace, mask=FULL, shots=np.arange(SIDE)[None] % 2)
    motion, readings = motion_in(scan, None), Readings.of(scan, LIKE)
    values = {"translation": torch.tensor(translations), "rotation": torch.tensor(degrees)}
    assert mismatch(BLOBS, motion, readings, values) < 1e-3
    assert mismatch(BLOBS, motion, readings, values | {"rotation": -values["rotation"]}) > 0.1
    from_first, _ = motion.anchored(values, {})
    assert mismatch(images[0], motion, readings, from_first) < 1e-3


def test_a_change_of_the_points_is_the_derivative_of_the_samples():
    residuals = motion_in(cartesian(to_kspace(BLOBS[None]), mask=FULL), None).residuals
    residuals = replace(residuals, image=torch.tensor(BLOBS + 0j)[None, None])
    moves = torch.randn(1, SIDE, SIDE, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    ahead, behind = (
        Nufft(torch.tensor(GRID) + step * moves, residuals.model.weights, BLOBS.shape).forward(residuals.image)
        for step in (0.01, -0.01)
    )
    torch.testing.assert_close(kspace_tests.changes(residuals, moves), (ahead - behind) / 0.02, atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", ["translation", "rotation"])
def test_the_likelihoods_gradient_is_that_of_finite_differences(name, monkeypatch):
    """With exact solves, and a Gaussian density, since the flow's gradient holds the image's phase fixed."""
    monkeypatch.setattr(fit, "_SOLVER_STEPS", 60)
    prior = read_prior(BUILTIN).double()
    monkeypatch.setattr(prior.density, "log_prob", lambda x, noise: -50 * x.diff().abs().square().sum((1, 2)))
    scan = cartesian(moved(np.array([[0, 0], [0.5, -0.4]]), np.array([0, 2.0])))
    motion = motion_in(scan, 2)
    values = {"translation": LIKE.new_full((2, 2), 0.1), "rotation": LIKE.new_tensor([0.2, -0.3])}
    correction = fit.Correction(scan, Readings.of(scan, LIKE), {motion: list(values)}, values, values)
    with torch.no_grad():
        likelihood = fit._Likelihood(prior, correction, Round(1, (0.02, 0.02), side=24), 0)
    start, direction = likelihood._start, torch.randn_like(values[name])

    def along(distance):
        likelihood._start = start
        return likelihood(values | {name: values[name] + distance * direction}, 0)

    with torch.enable_grad():
        (slope,) = torch.autograd.grad(along(zero := LIKE.new_zeros((), requires_grad=True)), zero)
        expected = (along(0.01) - along(-0.01)).item() / 0.02
    assert slope.item() == pytest.approx(expected, rel=0.01)


def test_the_names_that_a_user_can_fix_are_those_that_motion_declares():
    scan = cartesian(to_kspace(BLOBS[None]))
    assert (
        set(motion_in(scan, 4).quantities(Readings.of(scan, LIKE))) == {"translation", "rotation"} < {*QUANTITY_NAMES}
    )
