"""The range projection: the point of the manifold that best explains the measurements."""

import torch
from torch import Tensor

from injflow.batching import in_batches
from injflow.inference.likelihood import on_range, squared_errors
from injflow.inference.newton import narrow_guide, newton_step
from injflow.inference.scan import Scan
from injflow.model.prior import Prior

_PRIOR_WEIGHT = 0.6
_LEAST_SHARE_OF_USUAL_MISFIT = 0.1
_NEAREST = 8
_LEARNING_RATE = 0.1
_SETTLED = 0.5


class Starts:
    """The prior's stored codes, of which the few whose images best fit a scan are averaged to start from."""

    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        self._images = prior.decode(prior.codes)
        self._physics: object = None
        self._responses = self._images[:0]

    def best(self, scan: Scan) -> Tensor:
        if scan.physics is not self._physics:
            self._physics = scan.physics
            self._responses = in_batches(scan.respond, self._images, self._prior.batch_size)
        errors = in_batches(
            lambda rows: (rows * scan.weight - scan.data).square().sum(1), self._responses, self._prior.batch_size
        )
        return self._prior.codes[errors.topk(min(_NEAREST, len(errors)), largest=False).indices].mean(0)


def project(prior: Prior, scans: list[Scan], starts: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Minimise ‖A G(u) − y‖²/2σ² − λ log p(u) by Adam. Returns the codes (B, n), and which of them settled.

    λ follows each image's own mean squared misfit, which is mostly what the manifold misses, so it needs no
    tuning for an operator or its noise. p(u) is Lemma 8's value without G's layer-wise volumes: an optimiser
    can shrink those without making the image any likelier, and with them it lost up to 3 dB.
    """
    counts = starts.new_tensor([scan.count for scan in scans])
    usual = 1 + prior.projection_error * torch.stack([scan.sensitivity for scan in scans])

    def weight(errors: Tensor) -> Tensor:
        return _PRIOR_WEIGHT * (errors.detach() / counts + _LEAST_SHARE_OF_USUAL_MISFIT * usual)

    spread = prior.code_spread
    move = torch.zeros_like(starts, requires_grad=True)
    optimiser = torch.optim.Adam([move], _LEARNING_RATE, betas=(0.9, 0.99), eps=1e-2)
    with torch.enable_grad():
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
            codes = starts + spread * move
            errors = squared_errors(prior, scans, codes[:, None])[:, 0]
            loss = errors / (2 * weight(errors)) - prior.flow.code_log_prob(codes)
            (move.grad,) = torch.autograd.grad(loss.sum(), move)
            optimiser.step()
    codes = starts + spread * move.detach()
    finite = codes.isfinite().all(1)
    codes = torch.where(finite[:, None], codes, starts)
    noise_std = weight(squared_errors(prior, scans, codes[:, None])[:, 0]).sqrt()
    _, distance = newton_step(prior, on_range(prior, scans, narrow_guide(prior, codes, 0.1), noise_std), codes)
    return codes, finite & (distance < _SETTLED)
