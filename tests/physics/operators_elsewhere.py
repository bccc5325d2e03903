"""Run operators on the pretend device, and print their differences from the CPU as JSON."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
from pretend_device import DEVICE, Factories, Literals, waits_for

from injflow.physics import eigenmaps, espirit
from injflow.physics.operators.nufft import Nufft
from injflow.physics.operators.radon import Radon
from injflow.physics.projection import back_projection, projector
from injflow.physics.specs import Ct
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.non_cartesian import radial

SIDES = 24, 31
X = torch.randn(2, 3, 2, *SIDES, dtype=torch.cfloat, generator=torch.Generator().manual_seed(0))


class Waits(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        output = function(*arguments, **keywords or {})
        self.count += waits_for(function, arguments, output)
        return output


def spokes(device, scans):
    trajectory = torch.tensor(radial(9, SIDES)).float() * torch.tensor([1, 0.9, 0.8])[:scans, None, None, None]
    trajectory, x = trajectory.to(device), X.to(device)

    def products():
        operator = Nufft(trajectory, x.real[0, :, :, :9, :1].abs(), SIDES)
        y, points = operator.forward(x), trajectory.clone().requires_grad_()
        moved = torch.view_as_real(replace(operator, trajectory=points).forward(x))
        gradient = torch.autograd.grad(moved.square().sum(), points)[0]
        return y, operator.adjoint(y), operator.gram(x), operator.naive(y), gradient

    return products


def slices(device, degrees, **geometry):
    x = X.real[..., :24].to(device)
    operator = Radon.of(Ct((1, 24, 24), np.array(degrees), **geometry).geometry, x)
    assert isinstance(operator.projector, projector.Fourier)

    def products():
        y = operator.forward(x)
        return y, operator.adjoint(y), operator.gram(x[0, 0])

    # Its tables are copied over at their first use.
    products()
    return products


def back_projected(device):
    geometry = Ct((1, 24, 24), np.arange(31) * 5.8, 24, detector_spacing=1.5).geometry
    return lambda: [back_projection.filtered_back_projection(X.real[0].to(device), geometry)]


def coil_maps(device):
    """Nine scans on the coarse grid are 36,864 matrices."""
    image = torch.randn(9, 1, 16, 16, dtype=torch.cfloat, generator=torch.Generator().manual_seed(0))
    centres = espirit.to_kspace(image * torch.tensor(ring_of_coils(3, (16, 16))).cfloat()).to(device)

    def products():
        projector = espirit.projector(centres, centres.real.new_full((9,), 0.1))
        values, vectors = eigenmaps.finer(projector, *eigenmaps.eigenmaps(projector, (64, 64)), (80, 72))
        # This does not depend on a vector's arbitrary phase, or on which is first where two eigenvalues meet.
        return values, (values[:, :, None, None] ** 20 * vectors[:, :, None] * vectors[:, :, :, None].conj()).sum(1)

    return products


CASES = {
    "one trajectory": lambda device: spokes(device, 1),
    "a trajectory each": lambda device: spokes(device, 3),
    "slices": lambda device: slices(device, [0, 13.7, 45, 90, 133, 200], centre_offset=0.3),
    "no upright view": lambda device: slices(device, [20.0, 50], detector_count=13, detector_spacing=2.7),
    "back-projection": back_projected,
    "eigenmaps": coil_maps,
}

if __name__ == "__main__":
    projector._suits_fourier, back_projection._MOST_READINGS = lambda geometry, crossings: True, 0
    expected, found = {name: case("cpu")() for name, case in CASES.items()}, {}
    with Factories(), Literals():
        for name, case in CASES.items():
            products = case(DEVICE)
            with Waits() as waits:
                results = products()
            errors = [(a.cpu() - b).norm() / b.norm() for a, b in zip(results, expected[name], strict=True)]
            found[name] = {"difference": float(torch.stack(errors).max()), "waits": waits.count}
    print(json.dumps(found))
