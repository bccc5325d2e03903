"""One contract for every operator, in double precision. A new operator joins `BUILDERS`."""

from dataclasses import replace

import deepinv
import numpy as np
import pytest
import torch

from injflow.core.settings import SimulateSettings
from injflow.core.tensors import flat
from injflow.physics.operators import sense
from injflow.physics.operators.adapter import spec_of
from injflow.physics.operators.base import stack
from injflow.physics.operators.channels import FromChannels, ToChannels
from injflow.physics.operators.fourier import Fourier
from injflow.physics.operators.nufft import Nufft
from injflow.physics.operators.sense import Sense, Sensitivities
from injflow.physics.specs import OPERATORS, Ct, Mri
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.non_cartesian import radial

LIKE, SCANS, SIDES = torch.zeros((), dtype=torch.float64), 3, (9, 9)


def designed(kind, stored=False, channels=2, **flags):
    spec = OPERATORS[kind].design(
        (channels, *SIDES), SimulateSettings(operator=kind, **flags), np.random.default_rng(0)
    )
    return spec.as_stored(LIKE) if stored else spec.build(LIKE)


def coils(sets=2, scans=SCANS):
    return Sensitivities(torch.randn(scans, sets, 4, *SIDES, dtype=torch.cdouble))


def fourier(*pattern):
    return Fourier((torch.rand(SCANS, 1, *pattern) < 0.6).double(), SIDES)


def spokes(scans=SCANS):
    return Nufft(torch.tensor(radial(5, SIDES)) * torch.rand(scans, 1, 1, 1), LIKE.new_ones(1, 1, 1, 1), SIDES)


def theirs():
    physics = deepinv.physics.Inpainting((2, *SIDES), (torch.rand(SCANS, 2, *SIDES) < 0.5).double())
    return spec_of(physics, torch.zeros(SCANS, 2, *SIDES), LIKE).build(LIKE)


BUILDERS = {
    **{kind: lambda kind=kind: designed(kind) for kind in OPERATORS if kind not in ("mri", "non_cartesian")},
    "pixel means": lambda: Ct((2, *SIDES), np.arange(0.0, 180, 20), pixel_means=1).build(LIKE),
    "stored lines": lambda: designed("mri", True, coils=3),
    "stored lines of one coil": lambda: designed("mri", True),
    "stored spokes": lambda: designed("non_cartesian", True, coils=2),
    "columns": lambda: Sense(fourier(1, 9), coils()),
    "rows": lambda: Sense(fourier(9, 1), coils()),
    "points": lambda: Sense(fourier(9, 9), coils()),
    "a trajectory each": lambda: Sense(spokes(), coils()),
    "one trajectory": lambda: Sense(spokes(1), coils(scans=1)),
    "on channels": lambda: Sense(fourier(1, 9), coils(1)) @ FromChannels(True),
    "on complex images": lambda: designed("matrix", channels=4) @ ToChannels(True),
    "deepinv's": theirs,
}


@pytest.fixture(params=BUILDERS.values(), ids=BUILDERS)
def operator(request):
    return request.param()


def images_for(operator, *lead):
    return torch.randn(*lead, SCANS, 2, *SIDES, dtype=torch.cdouble if operator.complex_images else torch.double)


def close(first, second):
    torch.testing.assert_close(first, second, atol=1e-4 * float(second.abs().max()), rtol=0)


def test_the_adjoint_is_exact_and_is_the_gradient(operator):
    x = images_for(operator, 2)
    y = torch.randn_like(operator.forward(x))
    torch.testing.assert_close((flat(operator.forward(x)) * flat(y)).sum(), (flat(x) * flat(operator.adjoint(y))).sum())
    torch.testing.assert_close(torch.autograd.functional.vjp(operator.forward, x, y)[1], operator.adjoint(y))


@pytest.mark.parametrize("varying", [(), (0,), (-1,), (1,), (0, 1, -2, -1)], ids=str)
def test_weights_multiply_the_samples_and_gram_follows(operator, varying, monkeypatch):
    monkeypatch.setattr(sense, "_CACHED_SAMPLES", 1000)
    x = images_for(operator, 2)
    shape = operator.forward(x).shape[1:]
    weights = torch.rand(
        [n if {axis, axis - len(shape)} & set(varying) else 1 for axis, n in enumerate(shape)]
    ).double()
    weighted = operator.weighted(weights)
    torch.testing.assert_close(weighted.forward(x), weights * operator.forward(x))
    close(weighted.gram(x), operator.adjoint(weights**2 * operator.forward(x)))


def test_weights_cancel_in_the_preconditioned_gram(operator):
    x = images_for(operator)
    y = operator.forward(x)
    weighted = operator.weighted(0.5 + torch.rand(y.shape).double())
    close(weighted.adjoint(weighted.precondition(weighted.forward(x))), operator.adjoint(operator.precondition(y)))


@pytest.mark.parametrize(("kind", "coils"), [("mri", None), ("mri", 3), ("non_cartesian", 2)])
def test_stored_pairs_have_the_density_groups_and_mask_of_their_complex_samples(kind, coils):
    stored, built = designed(kind, True, coils=coils, accelerate=2), designed(kind, coils=coils, accelerate=2)
    y = stored.forward(images_for(stored))
    samples = stored.joined(y)
    close(stored.joined(stored.precondition(y)), built.precondition(samples))
    assert stored.groups(y).name == built.groups(samples).name
    labels = stored.joined(stored.groups(y).labels.expand(y.shape).double())
    assert (labels == (1 + 1j) * built.groups(samples).labels).all()
    # A sample that happens to be zero is still a measurement.
    assert (stored.measured(0 * y) == (y != 0)).all()
    weights = torch.rand(y.shape) < 0.5
    assert torch.equal(stored.weighted(weights.double()).measured(0 * y), (y != 0) & weights)


def test_each_scan_and_each_draw_is_apart_and_scans_stack(operator):
    x, singles = images_for(operator, 2), [operator[row : row + 1] for row in range(SCANS)]
    each = torch.stack(
        [torch.cat([one.forward(image) for one, image in zip(singles, draw.split(1), strict=True)]) for draw in x]
    )
    close(operator.forward(x), each)
    close(stack(singles).forward(x), each)


@pytest.mark.slow
def test_a_perturbed_gram_has_the_gram_matrix_for_its_covariance(operator):
    operator, x = operator[:1], images_for(operator, 3000)[:, :1]
    direction = x[0] / x[0].norm()
    white = torch.randn_like(operator.forward(x)) * (2**0.5 if operator.forward(x[0]).is_complex() else 1)
    along = flat(operator.perturbed_gram(x, white) - operator.gram(x)) @ flat(direction)[0]
    assert float(along.var()) == pytest.approx(float(operator.forward(direction).norm()) ** 2, rel=0.08)


def changed(value, parameter):
    sampling, maps = spokes(1), coils(1, 1)
    if parameter == "maps":
        return Sense(sampling, Sensitivities(maps.maps * value))
    return Sense(replace(sampling, **{parameter: getattr(sampling, parameter) * value}), maps)


@pytest.mark.parametrize("parameter", ["trajectory", "weights", "maps"])
def test_a_parameters_gradient_is_the_finite_difference(parameter):
    def loss(value):
        torch.manual_seed(0)
        y = changed(value, parameter).forward(torch.randn(1, 1, *SIDES, dtype=torch.cdouble))
        return (flat(y) * torch.randn_like(flat(y))).sum()

    value, step = LIKE.new_ones(()).requires_grad_(), 1e-3
    difference = (loss(value.detach() + step) - loss(value.detach() - step)) / (2 * step)
    assert float(torch.autograd.grad(loss(value), value)[0]) == pytest.approx(float(difference), rel=2e-3)


def test_groups_are_lines_shots_or_views_and_the_centre_is_one():
    lines = np.isin(np.arange(16), [1, 4, 7, 8, 9, 13])
    for mask, shape in ((np.tile(lines, (16, 1)), (1, 16)), (np.tile(lines, (16, 1)).T, (16, 1))):
        groups = Mri((1, 16, 16), mask).build(LIKE).groups(LIKE)
        assert (groups.name, groups.labels.shape[2:]) == ("lines", shape)
        assert groups.labels.flatten()[lines].tolist() == [1, 2, 0, 0, 0, 3]
    for operator, name, count in ((Sense(spokes(), coils()), "shots", 5), (designed("ct", angles=6), "views", 6)):
        groups = operator.groups(operator.forward(images_for(operator)))
        assert (groups.name, groups.labels.flatten().tolist()) == (name, list(range(count)))


def test_density_compensation_makes_full_spokes_nearly_an_identity():
    sides = 24, 24
    operator = Nufft(torch.tensor(radial(40, sides))[None], LIKE.new_full((1, 1, 1, 1), 3), sides)
    blob = torch.exp(-(torch.arange(-12, 12) ** 2 + torch.arange(-12, 12)[:, None] ** 2) / 18).cdouble()[None, None]
    assert (operator.naive(operator.forward(blob)) - blob).norm() < 0.1 * blob.norm()


@pytest.mark.parametrize("pattern", [(32, 1), (1, 32)])
def test_compression_leaves_few_coils_and_nearly_the_same_equations(pattern):
    maps = Sensitivities(torch.from_numpy(ring_of_coils(12, (32, 32)))[None, None])
    operator = Sense(Fourier((torch.rand(1, 1, *pattern) < 0.4).double(), (32, 32)), maps)
    x = torch.randn(1, 1, 32, 32, dtype=torch.cdouble)
    small, y = operator.compressed(operator.forward(x), torch.ones_like(x))
    assert small.maps.shape[2] <= 5
    torch.testing.assert_close(small.forward(x), y)
    assert (small.adjoint(y) - operator.gram(x)).norm() < 0.01 * operator.gram(x).norm()


def test_pixel_means_project_as_the_object_does_in_closed_form():
    """A Gaussian's mean over a pixel, and its line integral's over a detector, both gain a variance of 1/12."""
    variance, places = 1.5 + 1 / 12, torch.arange(21).double() - 10
    profile = torch.exp(-(places**2) / (2 * variance)) / (2 * torch.pi * variance) ** 0.5
    image, angles = (profile[:, None] * profile)[None, None], np.array([20.0, 35, 70, 110])
    plain, means = (
        (Ct((1, 21, 21), angles, 21, axis_position=10, pixel_means=flag).build(LIKE).forward(image) - profile[:, None])
        for flag in (None, 1)
    )
    assert means.norm() < 0.35 * plain.norm()
