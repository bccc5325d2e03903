"""One meaning for the phase of an MRI image whose coil maps were estimated, whichever method made it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from injflow.core.posterior import Posterior
from injflow.physics.centre import central
from injflow.physics.espirit import mixed, to_image
from injflow.physics.operators import Operator
from injflow.physics.operators.mri import Mri, unmixing
from injflow.physics.operators.non_cartesian import NonCartesian


def with_common_phase(posterior: Posterior, operator: Operator) -> Posterior:
    """Turn each pixel's maps, and its phase the other way, until the scan's reference combines the maps to a positive.

    A method that brings no maps has used the operator's. With no stored reference, the coils are summed.
    """
    if not isinstance(operator, Mri | NonCartesian) or not operator.has_estimated_maps:
        return posterior
    like = posterior.mean.new_zeros((), dtype=posterior.mean.dtype.to_complex())
    if (maps := posterior.coil_maps) is None:
        given = _batch(operator.coil_maps, like)
        maps = mixed(torch.tensor(unmixing(operator.coil_mixing, given.shape[1])).to(like), given)
    weights = torch.ones_like(maps[:1])
    if operator.phase_reference is not None:
        block = _batch(operator.phase_reference, like)
        weights = like.new_zeros(len(block), *maps.shape[1:])
        central(weights, block.shape[2:]).copy_(block)
        weights = to_image(weights)
    turn = (weights.conj() * maps).sum(1, keepdim=True).angle().expand(len(posterior.mean), -1, -1, -1)
    phase = turn if posterior.phase is None else turn + posterior.phase
    return replace(posterior, phase=torch.exp(1j * phase).angle(), coil_maps=maps * torch.exp(-1j * turn))


def _batch(part: np.ndarray | None, like: Tensor) -> Tensor:
    """An operator's (K, h, w) or (B, K, h, w), as (1 or B, K, h, w)."""
    assert part is not None
    return torch.tensor(part.reshape(-1, *part.shape[-3:]), device="cpu").to(like)
