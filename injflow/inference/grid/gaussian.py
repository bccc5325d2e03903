"""The posterior about an estimate, and joint draws from it.

With b and s fixed at the estimate, the flow's coordinates are independent Gaussians, and x is linear in them:

    x = x̂ + B w,   w ~ N(0, I),   B = exp(iφ) T⁻¹ diag(s)

So w | y has the precision I + (A B)ᴴ(A B)/σ². A draw takes ξ and e from the prior and the noise, and then solves
for the w nearest to ξ that measures as e.

Independent coefficients cannot say "this whole feature may be brighter". So a draw also starts with κ·u times the
part of x̂ that the prior inferred, for a smooth random field u, before it is brought to agree with the data.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from injflow.core.noise_table import normal_rows
from injflow.inference.grid.basis import CHANNELS, Basis
from injflow.inference.grid.estimate import Estimate
from injflow.inference.linear.conjugate_gradients import SmallResidual, conjugate_gradients
from injflow.model.grid.frame import blurred, channels, smooth_noise, smooth_phase
from injflow.model.grid.prior import GridPrior
from injflow.model.grid.transform import Transform, wrapped
from injflow.physics.linear_model import LinearModel, per_scan

SOLVER_STEPS = 14
"""The spread is trained with this many, so it allows for what they leave unsolved."""
_EVENING = 0.01
"""The preconditioner evens out only scales far above the noise. On simulated scans this left the least error after
12 steps, of 0.25, 0.03 and 0.01, and under half of what no preconditioner leaves."""
_FEATURE_BLUR, _FIELD_BLUR, _WINDOW = 1.0, 8.0, 3.0
"""In pixels: of the inferred part, of u, and of the window in which κ is judged. On discs and rings added to validation
brains, the first two gave the most coverage for their width, against 0 and 3. The third is not tuned."""
_CAUTION, _OFFSET = 2.8, 0.82
"""Factors on the likeliest κ and s. On discs, rings and ellipses added to validation brains, (1, 1), (2, 0.85) and
(3, 0.8) gave their means a coverage of 0.61, 0.70 and 0.79, and the pixels an interval score 0%, 5% and 16% higher."""
_BUNDLES_AT_ONCE = 16
"""On an accelerator. It bounds the memory of thousands of draws."""
_TOLERANCE = 0.001
"""The mean square of the residual at which a draw is finished. It bounds the draw's error, in posterior variances."""


@dataclass(frozen=True)
class LocalGaussian:
    """`scales` holds s for each band, as (B·P, channels, h, w), and `phase` is exp(iφ), (B, P, H, W).

    A real model's bands have one channel for each of a complex one's two. `noise` σ is (B,). `share` κ and the
    `feature` that it multiplies are (B, P, H, W). Without them the draws are those of w alone.
    """

    model: LinearModel
    transform: Transform
    scales: list[Tensor]
    phase: Tensor
    noise: Tensor
    share: Tensor | None = None
    feature: Tensor | None = None

    @classmethod
    def about(cls, prior: GridPrior, found: Estimate, inferred: Tensor) -> "LocalGaussian":
        """With the scales that the prior reads from an estimate and its `inferred` part."""
        model, planes = found.model, found.image.shape[1]
        phase = torch.ones_like(found.image) if model.real else smooth_phase(found.image)
        turn = phase.conj() / per_scan(found.peak, phase)
        image, *hints = ((x * turn).flatten(0, 1) for x in (found.image, inferred, 4 * found.wobble))
        peak = found.peak.repeat_interleave(planes)
        scales, share = prior.scales(image, hints, found.noise.repeat_interleave(planes) / peak)
        scales = [per_scan(peak, band) * band[:, :: 1 + model.real] for band in scales]
        feature = blurred(inferred, _FEATURE_BLUR)
        return cls(model, prior.transform, scales, phase, found.noise, share.reshape(phase.shape), feature)

    def rescaled(self, factors: Tensor, noise_factors: Tensor) -> "LocalGaussian":
        """With each scan's factors (B, 4) on the bands' scales, and its factor (B,) on the noise."""
        by_band = factors.repeat_interleave(self.phase.shape[1], 0).unbind(1)
        scales = [per_scan(factor, band) * band for factor, band in zip(by_band, self.scales, strict=True)]
        share = None if self.share is None else self.share * per_scan(factors.log().mean(1).exp(), self.share)
        return replace(self, scales=scales, noise=noise_factors * self.noise, share=share)

    def cautious(self) -> "LocalGaussian":
        """With more of the doubt on whole features, since odd ones are rare in training and matter most in use."""
        assert self.share is not None
        return replace(self, scales=[_OFFSET * band for band in self.scales], share=_CAUTION * self.share)

    @torch.no_grad()
    def deviations(self, seeds: Tensor, count: int, max_steps: int = SOLVER_STEPS) -> Tensor:
        """Draws of x − x̂ (count, B, P, H, W), from each scan's seed (B,).

        The draws of a bundle are one system to the solver. They are alike, so they would take the same steps anyway.
        """
        bundles = math.ceil(count * (1 if self.model.real else 2) / CHANNELS)
        basis = Basis(self.transform, self.phase, self.model.real, math.ceil(count / bundles))
        scales = basis.rows(self.scales)
        numbers = 3 * torch.arange(bundles * basis.count, device=seeds.device).view(bundles, -1, 1)
        solved = []
        # One bundle at a time stays in a CPU's cache.
        for own in (seeds + numbers.transpose(0, 1)).split(1 if seeds.is_cpu else _BUNDLES_AT_ONCE, 1):
            white = normal_rows(own, scales.shape[1] // basis.count, scales)
            white = white.unflatten(3, (-1, basis.channels // basis.count)).movedim(0, 3).flatten(2)
            start = basis.images((white * scales).flatten(0, 1))
            if self.share is not None and self.feature is not None:
                start.addcmul_(self.share * self.feature, smooth_noise(own + 1, start, _FIELD_BLUR).to(start.dtype))
                start = start.real.to(start.dtype) if self.model.real else start
            noise = per_scan(self.noise, self.phase)
            misses = self.model.noisy_normal(start / noise, own + 2) * noise
            solved.append(start.sub_(self._explaining(misses, basis, scales, max_steps)).transpose(0, 1))
        return torch.cat(solved).flatten(0, 1)[:count]

    def nearest(self, start: Tensor, max_steps: int = SOLVER_STEPS) -> Tensor:
        """`start` + B w, for the w that minimises ‖A(start + B w) − y‖²/σ² + ‖w‖²."""
        basis = Basis(self.transform, self.phase, self.model.real, 1)
        misses = self.model.backprojection - self.model.normal(start)
        return start + self._explaining(misses[None, None], basis, basis.rows(self.scales), max_steps)[0, 0]

    def _explaining(self, misses: Tensor, basis: Basis, scales: Tensor, max_steps: int) -> Tensor:
        """B (σ² + BᴴAᴴA B)⁻¹ Bᴴ of back-projected misses. It is solved for s·w, which spares products with s."""
        rhs, variance = basis.adjoint(misses), self.noise[:, None].square()
        bundles, prior = misses.shape[1], variance / scales.square()
        # The scales of level l are over 2^l here, and its basis functions as much larger.
        gains = basis.rows([torch.ones_like(band) for band in self.scales]) ** -2
        prior, preconditioner, variance = (
            each.repeat(bundles, 1) for each in (prior, 1 / (prior + _EVENING * gains), variance)
        )

        def matrix(rows: Tensor) -> Tensor:
            return basis.adjoint(self.model.normal(basis.images(rows))).addcmul_(prior, rows)

        rule = SmallResidual(_TOLERANCE * rhs.shape[1] * variance)
        return basis.images(conjugate_gradients(matrix, rhs, rule, max_steps, preconditioner).value)

    def share_in(self, images: Tensor) -> Tensor:
        """The multiple of `feature` that best explains images (B, P, H, W) in a window about each pixel."""
        assert self.feature is not None
        products, power = (blurred((self.feature.conj() * x).real, _WINDOW).real for x in (images, self.feature))
        return products / (power + per_scan(self.noise, power).square() / 4)

    def bands(self, images: Tensor) -> list[Tensor]:
        """Images (…, B, P, H, W) in the flow's coordinates, laid out as `scales` is."""
        x = wrapped(images * self.phase.conj()).flatten(0, -3)
        return self.transform.analyse(x.real[:, None] if self.model.real else channels(x))
