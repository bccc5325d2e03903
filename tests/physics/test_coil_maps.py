"""Estimated coil maps, against the coils that made the scan."""

import numpy as np
import pytest
import torch

from injflow.physics import eigenmaps, espirit
from injflow.physics.centre import central
from injflow.physics.coil_maps import first_maps, refined
from injflow.physics.linear_model import LinearModel
from injflow.physics.operators.fourier import Fourier
from injflow.physics.operators.nufft import Nufft
from injflow.physics.operators.sense import Sense, Sensitivities
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.non_cartesian import radial

SIDES = 48, 56
MAPS = torch.from_numpy(ring_of_coils(6, SIDES)).cfloat()
IMAGE = torch.nn.functional.pad(1 + torch.rand(36, 48, generator=torch.Generator().manual_seed(0)), (4, 4, 6, 6))


def maps_from(views, sides=(24, 20)):
    centre = central(espirit.to_kspace(views), sides)[None]
    return first_maps(centre, np.ones((1, *sides), bool), torch.tensor([1e-3]), views.shape[1:])


def test_espirit_finds_the_coils():
    maps, sets = maps_from(MAPS * IMAGE)
    assert sets.tolist() == [1] and (maps[0, 0].conj() * MAPS).sum(0).abs()[10:-10, 8:-8].min() > 0.999


def test_a_second_set_lies_where_an_object_overlaps_itself():
    folded = torch.zeros(6, 48, 36, dtype=torch.cfloat).index_add(2, (torch.arange(56) - 10) % 36, MAPS * IMAGE)
    maps, sets = maps_from(folded)
    second = espirit.root_sum_of_squares(maps[0, 1])[10:-10]
    assert sets.tolist() == [2] and second[:, :3].min() > 0.95 and second[:, 16:20].max() < 0.9


@pytest.mark.parametrize(("coils", "width"), [(6, 56), (6, 36), (6, 22), (2, 36)])
def test_finer_eigenmaps_are_those_of_a_whole_decomposition(coils, width, monkeypatch):
    """The object lies once, twice or three times over itself, so that many eigenvalues are near 1."""
    views = (MAPS * IMAGE)[:coils]
    folded = torch.zeros(coils, 48, width, dtype=torch.cfloat).index_add(2, torch.arange(56) % width, views)
    projector = espirit.projector(central(espirit.to_kspace(folded), (24, 20))[None], torch.tensor([1e-3]))
    exact_values, exact = eigenmaps.eigenmaps(projector, (150, 131))
    monkeypatch.setattr(eigenmaps, "_ENTRIES_AT_ONCE", 2**16)
    values, vectors = eigenmaps.finer(projector, *eigenmaps.eigenmaps(projector, (64, 64)), (150, 131))
    large = exact_values[:, :2] > 0.9
    within = (vectors[:, :, None].conj() * exact[:, None]).sum(3).abs().square().sum(1)
    assert (values - exact_values[:, :2])[large].abs().max() < 2e-3 and within[large].quantile(0.01) > 0.995
    apart = exact_values[:, 0] > exact_values[:, 1] + 0.2
    assert ((vectors[:, 0].conj() * exact[:, 0]).sum(1).abs()[apart] > 0.999).all()


def test_a_ghost_that_falls_on_a_little_of_the_object_gets_a_second_set():
    """The object crosses no edge, and the ghost of one small spot overlaps it."""
    views = MAPS * IMAGE
    spot = torch.zeros(SIDES)
    spot[22:26, 10:14] = 1
    assert maps_from(views + 0.2 * (views * spot).roll(28, 2))[1].tolist() == [2]


@pytest.mark.parametrize(
    "sampling",
    [
        Fourier(((torch.arange(56) % 3 == 1) | ((torch.arange(56) - 28).abs() < 7)).float().view(1, 1, 1, -1), SIDES),
        Nufft(torch.tensor(radial(20, SIDES)).float()[None], torch.ones(1, 1, 1, 1), SIDES),
    ],
    ids=["lines", "spokes"],
)
def test_refining_takes_wrong_maps_towards_the_coils(sampling):
    image, views = IMAGE.cfloat()[None, None], (MAPS * IMAGE)[None]
    wrong = MAPS * (1 + 0.1 * torch.sin(torch.linspace(-3, 3, 48)[:, None] + 1.6 * torch.arange(6)[:, None, None]))
    operator = Sense(sampling, Sensitivities(wrong[None, None]))
    model = LinearModel(
        operator=operator,
        data=sampling.forward(views),
        weights=sampling.weights,
        noise=torch.ones(1),
        shape=(1, *SIDES),
        real=False,
    )
    better, rescaled = refined(model, image)
    assert (better.operator.inner.forward(rescaled) - views).norm() < 0.3 * (wrong * IMAGE - views).norm()
