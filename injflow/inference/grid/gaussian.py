"""The posterior about an estimate, and joint draws from it.

With b and s fixed at the estimate, the flow's coordinates are independent Gaussians, and x is linear in them:

    x = x̂ + B w,   w ~ N(0, I),   B = exp(iφ) T⁻¹ diag(s)

So w | y has the precision I + (A B)ᴴ(A B)/σ². A draw takes ξ and e from the prior and the noise, and then solves
for the least change that makes B ξ measure as e.

That change is sought in C, which is B without the flow's couplings. Any gain but B's own can only add variance. But C
is orthogonal and converges sooner, so 11 steps in it give the intervals that 14 in B give on simulated scans.

Independent coefficients cannot say "this whole feature may be brighter". So a draw also starts with κ·u times the
part of x̂ that the prior inferred, for a smooth random field u, before it is brought to agree with the data.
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
"""They leave some of the prior's variance in a draw, and the spread is trained to allow for that."""
_EVENING = 0.01
"""The preconditioner evens out only scales far above the noise. On simulated scans this left the least error after
12 steps, of 0.25, 0.03 and 0.01, and under half of what no preconditioner leaves."""
_FEATURE_BLUR, _FIELD_BLUR, _WINDOW = 1.0, 8.0, 3.0
"""In pixels: of the inferred part, of u, and of the window in which κ is judged. On discs and rings added to validation
brains, the first two gave the most coverage for their width, against 0 and 3. The third is not tuned."""
_CAUTION, _OFFSET = 2.8, 0.82
"""Factors on the likeliest κ and s. On discs, rings and ellipses added to validation brains, (1, 1), (2, 0.85) and
(3, 0.8) gave their means a coverage of 0.61, 0.70 and 0.79, and the pixels an interval score 0%, 5% and 16% higher."""
_SHIFT_BLUR = 1.0
"""In pixels. The move mends a region's mean. Unblurred it also brings noise back, and cost up to 1.5 dB in CT."""
_CACHED_PIXELS, _DRAWS_AT_ONCE = 2**18, 128
"""Of the draws that are solved together: on a CPU for its cache, and elsewhere to bound the memory of thousands."""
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
        """Draws of x − x̂ (count, B, P, H, W), from each scan's seed (B,)."""
        size = _DRAWS_AT_ONCE if not seeds.is_cpu else max(1, _CACHED_PIXELS // self.phase.numel())
        noise, explaining, solved = per_scan(self.noise, self.phase), self._solver(max_steps), []
        for own in (seeds + 3 * torch.arange(count, device=seeds.device)[:, None]).split(size):
            start = self._from_prior(own)
            if self.share is not None and self.feature is not None:
                start.addcmul_(self.share * self.feature, smooth_noise(own + 1, start, _FIELD_BLUR).to(start.dtype))
                start = start.real.to(start.dtype) if self.model.real else start
            solved.append(start - explaining(self.model.perturbed_gram(start * (1 / noise), own + 2) * noise))
        return torch.cat(solved)

    def centred(self, estimate: Tensor) -> Tensor:
        """The estimate, with its broader features moved to the mean of this Gaussian given the data."""
        shift = blurred(self.nearest(estimate) - estimate, _SHIFT_BLUR)
        return estimate + (shift.real if self.model.real else shift)

    def nearest(self, start: Tensor, max_steps: int = SOLVER_STEPS) -> Tensor:
        """`start` + C w, for the w that minimises ‖A(start + C w) − y‖²/σ² + ‖w‖²."""
        return start + self._solver(max_steps)((self.model.backprojection - self.model.gram(start))[None])[0]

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
        """C (σ² + CᴴAᴴA C)⁻¹ Cᴴ, for back-projected misses (N, B, P, H, W). It solves for s·w, to spare products."""
        basis, variance = HaarBasis(self.phase, self.model.real), self.noise[:, None].square()
        prior = variance / basis.rows(self.scales).square()
        preconditioner = 1 / (prior + _EVENING)

        def matrix(rows: Tensor) -> Tensor:
            return basis.adjoint(self.model.gram(basis.images(rows))).view_as(rows).addcmul_(prior, rows)

        def solve(misses: Tensor) -> Tensor:
            rhs = basis.adjoint(misses).unflatten(0, (-1, len(prior)))
            rule = SmallResidual(_TOLERANCE * prior.shape[1] * variance)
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
