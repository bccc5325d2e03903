"""What inference needs from a deepinv operator."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from injflow.core.errors import InputError, dimensions

if TYPE_CHECKING:
    from deepinv.physics import LinearPhysics


def flat(measurements: Tensor) -> Tensor:
    """Measurements as real vectors (B, M). A complex entry becomes two."""
    real = torch.view_as_real(measurements.resolve_conj()) if measurements.is_complex() else measurements
    return real.reshape(len(real), -1)


def naive_reconstruction(physics: LinearPhysics, y: Tensor) -> Tensor:
    """Filtered back-projection for CT, and otherwise the pseudo-inverse."""
    from deepinv.physics import Tomography

    if isinstance(physics, Tomography):
        # Its back-projection works in single precision only.
        return moved(physics, y.float()).fbp(y.float()).to(y.dtype)
    return physics.A_dagger(y).real


def moved(physics: LinearPhysics, like: Tensor) -> LinearPhysics:
    """The operator on the device of `like`, and at its precision. The caller's own is left as it is."""
    return _with_buffers(physics, lambda buffer: buffer.to(like if buffer.is_floating_point() else like.device))


def on_device(physics: LinearPhysics, device: torch.device) -> LinearPhysics:
    """The operator on that device, at its own precision. The caller's own is left as it is."""
    return _with_buffers(physics, lambda buffer: buffer.to(device))


def blank_measurements(physics: LinearPhysics, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """What the operator makes of an empty image: one row, or one for each mask where it has a batch of them."""
    try:
        return moved(physics, like).A(like.new_zeros(1, *shape))
    except (RuntimeError, ValueError, AssertionError) as error:
        raise InputError(
            f"the operator cannot measure one of the prior's {dimensions(shape)} images: {error}"
        ) from None


def for_each_image(physics: LinearPhysics, y: Tensor, probe: Tensor) -> list[LinearPhysics]:
    """An operator for each row of y that takes any number of images, as one with a batch of masks does not."""
    count = len(y)
    try:
        shared = _applies_to_one(physics, probe)
        response = physics.A(probe if shared else probe.repeat(count, 1, 1, 1))
    except (RuntimeError, ValueError, AssertionError) as error:
        raise InputError(
            f"the operator cannot measure the prior's {dimensions(probe.shape[1:])} images: {error}"
        ) from None
    if response.shape != (1 if shared else count, *y.shape[1:]) or response.is_complex() != y.is_complex():
        raise InputError(
            f"y is {dimensions(y.shape)} ({y.dtype}), but the operator turns the prior's "
            f"{dimensions(probe.shape[1:])} images into B×{dimensions(response.shape[1:])} ({response.dtype})."
        )
    if shared:
        return [physics] * count
    singles = [members(physics, slice(index, index + 1), count) for index in range(count)]
    tolerance = 1e-4 * float(response.abs().max())
    for single, expected in zip(singles, response, strict=True):
        if not (_applies_to_one(single, probe) and torch.allclose(single.A(probe)[0], expected, atol=tolerance)):
            raise InputError("this operator differs between images and cannot be split. Pass one image at a time.")
    return singles


def members(physics: LinearPhysics, scans: slice | Tensor, count: int) -> LinearPhysics:
    """The operator of some of the `count` scans for which `physics` has a batch of masks or maps."""
    return _with_buffers(physics, lambda b: b[scans] if b.ndim > 2 and len(b) == count else b)


def repeated(physics: LinearPhysics, times: int, count: int) -> LinearPhysics:
    """The operator of `count` scans, for `times` consecutive images of each."""
    if count == 1 or times == 1:
        return physics
    return _with_buffers(physics, lambda b: b.repeat_interleave(times, 0) if b.ndim > 2 and len(b) == count else b)


def gathered(singles: Sequence[LinearPhysics]) -> LinearPhysics | None:
    """One operator with the masks or maps of them all, as the inverse of `members`. None if they are all the same."""
    stacks = {}
    for first, *others in zip(*(single.buffers() for single in singles), strict=True):
        if not all(other is first or torch.equal(other, first) for other in others):
            stacks[id(first)] = torch.cat([first, *others])
    return _with_buffers(singles[0], lambda buffer: stacks.get(id(buffer), buffer)) if stacks else None


def _applies_to_one(physics: LinearPhysics, probe: Tensor) -> bool:
    try:
        return len(physics.A(probe)) == 1
    except (RuntimeError, ValueError, AssertionError):
        return False


def _with_buffers(module: nn.Module, change: Callable[[Tensor], Tensor]) -> LinearPhysics:
    clone = copy.copy(module)
    clone._buffers = {name: None if buffer is None else change(buffer) for name, buffer in module._buffers.items()}
    clone._modules = {
        name: None if part is None else _with_buffers(part, change) for name, part in module._modules.items()
    }
    return clone
