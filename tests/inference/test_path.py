"""The one path: any kind of prior and any noise model reach their method through the lists alone."""

import gc
import inspect
import sys
import weakref
from copy import deepcopy
from dataclasses import dataclass
from types import SimpleNamespace

import deepinv
import numpy as np
import pytest
import torch
from helpers import QUICK, measure

import injflow
from injflow.core import registry
from injflow.core.posterior import Posterior, concatenate
from injflow.core.settings import ReconstructSettings, SimulateSettings
from injflow.inference.fixed_size.setup import setup_for
from injflow.inference.reconstruct import reconstruct
from injflow.model.base import BasePrior
from injflow.physics import noise
from injflow.physics.simulation import simulate


class AnySize(BasePrior):
    kind = "any_size"


def adjoint_method(prior, scans, settings):
    image = scans.operator.physics().A_adjoint(torch.from_numpy(scans.y))
    return Posterior(
        level=settings.level,
        **dict.fromkeys(("mean", "std", "lower", "upper", "projection", "naive"), image),
        misfit=torch.ones(len(scans)),
        converged=torch.ones(len(scans), dtype=torch.bool),
        estimator=("adjoint",) * len(scans),
    )


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setitem(sys.modules, "injflow.inference.methods.adjoint", SimpleNamespace(reconstruct=adjoint_method))
    monkeypatch.setattr(registry, "METHODS", (*registry.METHODS, registry.Method("full", "any_size", "adjoint")))
    return AnySize()


@pytest.mark.parametrize("method", registry.METHODS, ids=lambda method: method.module)
def test_every_method_has_the_one_signature(method):
    function = registry.load_method(method.name, method.prior).reconstruct
    assert list(inspect.signature(function).parameters) == ["prior", "scans", "settings"]


@pytest.mark.parametrize("shape", [(1, 9, 14), (2, 12, 7)])
def test_another_kind_of_prior_needs_only_its_method_and_one_entry(any_size, shape):
    settings = SimulateSettings(operator="mri", coils=2, accelerate=2, mask_per_image=True)
    scans = simulate(torch.rand(3, *shape).numpy(), settings)
    y = torch.from_numpy(scans.y)
    direct = reconstruct(any_size, scans, ReconstructSettings())
    public = injflow.reconstruct(y, scans.operator.physics(), any_size, noise_std=0.01, device="cpu")
    for posterior in (direct, public):
        torch.testing.assert_close(posterior.mean, scans.operator.physics().A_adjoint(y))
    assert concatenate([direct, public]).estimator == ("adjoint",) * 6


def test_a_method_that_a_prior_lacks_is_refused_with_those_that_it_has(any_size, unseen):
    y, physics, _ = measure(unseen[:1], "mask")
    with pytest.raises(injflow.InputError, match=r"'csgm' does not work.*dpi, naive, sense, tv, full"):
        injflow.reconstruct(y, physics, any_size, method="csgm")


def test_another_noise_model_needs_only_one_entry(prior, unseen, monkeypatch):
    @dataclass(frozen=True)
    class ShotNoise(noise.NoiseModel):
        photon: float

        @classmethod
        def from_deepinv(cls, model, y):
            return cls(float(model.gain)) if isinstance(model, deepinv.physics.PoissonNoise) else None

        def std(self, y):
            return np.sqrt(self.photon * y.clip(min=self.photon))

    monkeypatch.setattr(noise, "NOISE_MODELS", [ShotNoise, *noise.NOISE_MODELS])
    physics = deepinv.physics.Denoising(deepinv.physics.PoissonNoise(1 / 64))
    y = physics(unseen[:1])
    stated = injflow.reconstruct(y, physics, prior, noise_std=(y.clamp(min=1 / 64) / 64).sqrt(), **QUICK)
    torch.testing.assert_close(injflow.reconstruct(y, physics, prior, **QUICK).mean, stated.mean, atol=1e-3, rtol=0)


def test_a_priors_set_up_is_shared_and_goes_with_it(prior):
    own = deepcopy(prior)
    setup = weakref.ref(setup_for(own))
    gc.collect()
    assert setup_for(own) is setup()
    del own
    gc.collect()
    assert setup() is None
