"""A Gaussian posterior about an estimate x̂, and joint draws from it.

The prior gives each coefficient of the flow's transform T a standard deviation s. With s and the image's smooth phase
φ fixed at the estimate, x is linear in white noise:

    x = x̂ + B w,   w ~ N(0, I),   B = exp(iφ) T⁻¹ diag(s)

So w | y has the precision I + (A B)ᴴ(A B)/σ². Draws are by perturb-and-MAP (Papandreou and Yuille, 2010): take ξ from
the prior and e from the noise, and solve for the least change to B ξ that makes it measure as e.

That change is sought in C, which is B with the Haar basis for T. Any Kalman gain but B's own can only add variance, so
the error is on the safe side, and an orthogonal basis converges in fewer steps.

Errors within a small feature are correlated, and a diagonal Gaussian misses that. So κ·u·f is added to B ξ before the
solve. f is the part of x̂ that the prior inferred, u is a smooth random field, and κ is f's relative error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from injflow.core.conjugate_gradients import SmallResidual, conjugate_gradients
from injflow.core.noise_table import normal_rows
from injflow.core.tensors import per_scan
from injflow.inference.grid.basis import HaarBasis
from injflow.inference.grid.estimate import Estimate
from injflow.model.grid.frame import blurred, channels, complex_image, smooth_noise, smooth_phase
from injflow.model.grid.prior import GridPrior
from injflow.model.grid.transform import Transform, wrapped
from injflow.physics.linear_model import LinearModel

SOLVER_STEPS = 11
"""Conjugate-gradient steps for a draw. They leave some of the prior's variance, and the spread is trained for that."""
_PRECONDITIONER_FLOOR = 0.01
"""Stands in for the diagonal of AᴴA in the Jacobi preconditioner. Chosen on simulated scans."""
_FEATURE_BLUR, _FIELD_BLUR, _WINDOW = 1.0, 8.0, 3.0
"""Gaussian widths in pixels: of f, of u, and of the window in which training measures κ. The first two were chosen on
discs and rings added to validation brains. The third is not tuned."""
_CAUTIOUS_SHARE, _CAUTIOUS_SCALES = 2.8, 0.82
"""Factors on κ and s, which trade the sharpness of pixels' intervals for the coverage of small features' means. Chosen
on discs, rings and ellipses added to validation brains."""
_SHIFT_BLUR = 1.0
"""In pixels. Moving to the Gaussian's mean corrects a region's mean, but unblurred it also brings the noise back."""
_CACHED_PIXELS, _DRAWS_AT_ONCE = 2**18, 128
"""Limits on the draws that are solved together: on a CPU for its cache, and elsewhere for memory."""
_TOLERANCE = 0.001
"""The mean square of the residual at which a draw is finished. It bounds the draw's error, in posterior variances."""


@dataclass(frozen=True)
class LocalGaussian:
    """The posterior of this file's formulas, for B scans.

    `scales` holds s for each band, as (B·P, channels, h, w). A real model's bands have half a complex one's channels.
    `phase` is exp(iφ), `share` is κ and `feature` is f, each (B, P, H, W). `noise` σ is (B,). Without κ and f the
    draws are those of w alone.
    """

    model: LinearModel
    transform: Transform
    scales: list[Tensor]
    phase: Tensor
    noise: Tensor
    share: Tensor | None = None
    feature: Tensor | None = None

    @classmethod
    def about(cls, prior: GridPrior, estimate: Estimate, inferred: Tensor) -> "LocalGaussian":
        """With the s and κ that the prior's spread network predicts from an estimate and its `inferred` part."""
        model = estimate.model
        planes = estimate.image.shape[1]
        phase = torch.ones_like(estimate.image) if model.real else smooth_phase(estimate.image)
        normalising = phase.conj() / per_scan(estimate.peak, phase)
        inputs = estimate.image, inferred, 4 * estimate.oscillation
        image, *hints = ((x * normalising).flatten(0, 1) for x in inputs)
        peak = estimate.peak.repeat_interleave(planes)
        scales, share = prior.scales(image, hints, estimate.noise.repeat_interleave(planes) / peak)
        # Real and imaginary channels alternate.
        scales = [per_scan(peak, band) * band[:, :: 2 if model.real else 1] for band in scales]
        feature = blurred(inferred, _FEATURE_BLUR)
        return cls(model, prior.transform, scales, phase, estimate.noise, share.reshape(phase.shape), feature)

    def rescaled(self, factors: Tensor, noise_factors: Tensor) -> "LocalGaussian":
        """With each scan's factors (B, 4) on the bands' scales, and its factor (B,) on the noise."""
        by_band = factors.repeat_interleave(self.phase.shape[1], 0).unbind(1)
        scales = [per_scan(factor, band) * band for factor, band in zip(by_band, self.scales, strict=True)]
        share = None if self.share is None else self.share * per_scan(factors.log().mean(1).exp(), self.share)
        return replace(self, scales=scales, noise=noise_factors * self.noise, share=share)

    def cautious(self) -> "LocalGaussian":
        """With more variance on whole features, since unusual ones are rare in training and matter most in use."""
        assert self.share is not None
        scales = [_CAUTIOUS_SCALES * band for band in self.scales]
        return replace(self, scales=scales, share=_CAUTIOUS_SHARE * self.share)

    @torch.no_grad()
    def deviations(self, seeds: Tensor, count: int, max_steps: int = SOLVER_STEPS) -> Tensor:
        """Draws of x − x̂ (count, B, P, H, W), from each scan's seed (B,)."""
        block_size = max(1, _CACHED_PIXELS // self.phase.numel()) if seeds.is_cpu else _DRAWS_AT_ONCE
        noise = per_scan(self.noise, self.phase)
        solve = self._solver(max_steps)
        # A draw takes three seeds in a row, for ξ, u and e.
        draw_seeds = seeds + 3 * torch.arange(count, device=seeds.device)[:, None]
        blocks = []
        for block_seeds in draw_seeds.split(block_size):
            draws = self._from_prior(block_seeds)
            if self.share is not None and self.feature is not None:
                field = smooth_noise(block_seeds + 1, draws, _FIELD_BLUR).to(draws.dtype)
                draws.addcmul_(self.share * self.feature, field)
                draws = draws.real.to(draws.dtype) if self.model.real else draws
            residuals = self.model.perturbed_gram(draws * (1 / noise), block_seeds + 2) * noise
            blocks.append(draws - solve(residuals))
        return torch.cat(blocks)

    def centred(self, estimate: Tensor) -> Tensor:
        """The estimate, with its broader features moved to the mean of this Gaussian given the data."""
        shift = blurred(self.nearest(estimate) - estimate, _SHIFT_BLUR)
        return estimate + (shift.real if self.model.real else shift)

    def nearest(self, start: Tensor, max_steps: int = SOLVER_STEPS) -> Tensor:
        """`start` + C w, for the w that minimises ‖A(start + C w) − y‖²/σ² + ‖w‖²."""
        residual = self.model.backprojection - self.model.gram(start)
        return start + self._solver(max_steps)(residual[None])[0]

    def _from_prior(self, seeds: Tensor) -> Tensor:
        """B ξ (N, B, P, H, W), for seeds (N, B)."""
        planes, height, width = self.phase.shape[1:]
        sizes = [band[0].numel() for band in self.scales]
        parts = normal_rows(seeds, planes * sum(sizes), self.noise).view(len(seeds), -1, sum(sizes)).split(sizes, 2)
        bands = [
            (part.unflatten(2, (*scale.shape[2:], -1)).movedim(4, 2) * scale).flatten(0, 1)
            for part, scale in zip(parts, self.scales, strict=True)
        ]
        x = self.transform.synthesise(bands)[..., :height, :width]
        return (x[:, 0] if self.model.real else complex_image(x)).unflatten(0, (-1, *self.phase.shape[:2])) * self.phase

    def _solver(self, max_steps: int) -> Callable[[Tensor], Tensor]:
        """C (σ² + CᴴAᴴA C)⁻¹ Cᴴ, for back-projected residuals (N, B, P, H, W). Solving for s·w saves two products."""
        basis = HaarBasis(self.phase, self.model.real)
        variance = self.noise[:, None].square()
        ridge = variance / basis.rows(self.scales).square()
        preconditioner = 1 / (ridge + _PRECONDITIONER_FLOOR)

        def matrix(rows: Tensor) -> Tensor:
            return basis.adjoint(self.model.gram(basis.images(rows))).view_as(rows).addcmul_(ridge, rows)

        def solve(residuals: Tensor) -> Tensor:
            rhs = basis.adjoint(residuals).unflatten(0, (-1, len(ridge)))
            rule = SmallResidual(_TOLERANCE * ridge.shape[1] * variance)
            return basis.images(conjugate_gradients(matrix, rhs, rule, max_steps, preconditioner).value)

        return solve

    def share_in(self, images: Tensor) -> Tensor:
        """The multiple of `feature` that best explains images (B, P, H, W) in a window about each pixel."""
        assert self.feature is not None
        products, power = (blurred((self.feature.conj() * x).real, _WINDOW).real for x in (images, self.feature))
        return products / (power + per_scan(self.noise, power).square() / 4)

    def bands(self, images: Tensor) -> list[Tensor]:
        """Images (…, B, P, H, W) in the flow's coordinates, laid out as `scales` is."""
        x = wrapped(images * self.phase.conj()).flatten(0, -3)
        return self.transform.analyse(x.real[:, None] if self.model.real else channels(x))
