"""The posterior about an estimate, and joint draws from it.

With b and s fixed at the estimate, the flow's coordinates are independent Gaussians, and x is linear in them:

    x = x̂ + B w,   w ~ N(0, I),   B = exp(iφ) T⁻¹ diag(s)

So w | y has the precision I + (A B)ᴴ(A B)/σ². A draw takes ξ and e from the prior and the noise, and then solves
for the w nearest to ξ that measures as e.

Independent coefficients cannot say "this whole feature may be brighter". So a draw also starts with κ·u times the
part of x̂ that the prior inferred, for a smooth random field u, before it is brought to agree with the data.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from injflow.core.arrays import derived_seed
from injflow.inference.grid.estimate import Estimate
from injflow.inference.linear.conjugate_gradients import SmallResidual, conjugate_gradients
from injflow.model.grid.frame import blurred, channels, complex_image, smooth_phase
from injflow.model.grid.prior import GridPrior
from injflow.model.grid.transform import CELL, Transform, wrapped
from injflow.physics.linear_model import LinearModel, per_scan
from injflow.physics.whitened import normal_numbers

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

    def rescaled(self, factors: Tensor, noise_factor: Tensor) -> "LocalGaussian":
        """With a factor on each band's scales, and one on the noise."""
        scales = [factor * band for factor, band in zip(factors, self.scales, strict=True)]
        share = None if self.share is None else self.share * factors.log().mean().exp()
        return replace(self, scales=scales, noise=noise_factor * self.noise, share=share)

    def cautious(self) -> "LocalGaussian":
        """With more of the doubt on whole features, since odd ones are rare in training and matter most in use."""
        assert self.share is not None
        return replace(self, scales=[_OFFSET * band for band in self.scales], share=_CAUTION * self.share)

    def deviations(self, seed: int, count: int, max_steps: int = SOLVER_STEPS) -> Tensor:
        """Draws of x − x̂, (count, P, H, W). With several scans, `count` is B, and each gets one."""
        size = sum(band[0].numel() for band in self.scales) * self.phase.shape[1]
        start = self._images(normal_numbers(derived_seed(f"{seed} prior"), (count, size), self.noise))
        if self.share is not None and self.feature is not None:
            field = blurred(normal_numbers(derived_seed(f"{seed} field"), start.shape, self.noise), _FIELD_BLUR).real
            start = start + self.share * self.feature * field / field.square().mean((2, 3), keepdim=True).sqrt()
            start = start.real.to(start.dtype) if self.model.real else start
        noise = self.model.random_noise(derived_seed(f"{seed} noise"), count, self.noise)
        return self.nearest(start, noise, max_steps)

    def nearest(self, start: Tensor, data: Tensor, max_steps: int = SOLVER_STEPS) -> Tensor:
        """`start` + B w, for the w that minimises ‖A(start + B w) − data‖²/σ² + ‖w‖²."""
        precision = self.noise[:, None] ** -2

        def matrix(w: Tensor) -> Tensor:
            return torch.addcmul(w, self._adjoint(self.model.normal(self._images(w))), precision)

        rhs = self._adjoint(self.model.adjoint(data) - self.model.normal(start)) * precision
        scales = self._rows([band.unflatten(0, (len(precision), -1)) for band in self.scales])
        preconditioner = 1 / (1 + _EVENING * scales.square() * precision)
        rule = SmallResidual(_TOLERANCE * rhs.shape[1])
        return start + self._images(conjugate_gradients(matrix, rhs, rule, max_steps, preconditioner).value)

    def share_in(self, images: Tensor) -> Tensor:
        """The multiple of `feature` that best explains images (B, P, H, W) in a window about each pixel."""
        assert self.feature is not None
        products, power = (blurred((self.feature.conj() * x).real, _WINDOW).real for x in (images, self.feature))
        return products / (power + per_scan(self.noise, power).square() / 4)

    def bands(self, images: Tensor) -> list[Tensor]:
        """Images (N, P, H, W) in the flow's coordinates, laid out as `scales` is."""
        return self.transform.analyse(self._channels(wrapped(images * self.phase.conj())))

    def _images(self, w: Tensor) -> Tensor:
        """B w."""
        planes, height, width = self.phase.shape[1:]
        parts = w.view(len(w), planes, -1).split([band[0].numel() for band in self.scales], 2)
        bands = []
        for part, scale in zip(parts, self.scales, strict=True):
            # Each band of w is held channels last, as the transform wants it.
            band = part.view(len(w), planes, *scale.shape[2:], -1).movedim(4, 2)
            bands.append((band * scale.unflatten(0, (-1, planes))).flatten(0, 1))
        x = self.transform.synthesise(bands)[..., :height, :width]
        return (x[:, 0] if self.model.real else complex_image(x)).unflatten(0, (-1, planes)) * self.phase

    def _adjoint(self, images: Tensor) -> Tensor:
        """Bᴴ x."""
        planes, height, width = self.phase.shape[1:]
        x = self._channels(pad(images * self.phase.conj(), (0, -width % CELL, 0, -height % CELL)))
        bands = zip(self.transform.synthesis_adjoint(x), self.scales, strict=True)
        return self._rows([part.unflatten(0, (-1, planes)) * band.unflatten(0, (-1, planes)) for part, band in bands])

    @staticmethod
    def _rows(bands: list[Tensor]) -> Tensor:
        """From bands (N, P, channels, h, w) to rows laid out as w is."""
        return torch.cat([band.movedim(2, 4).flatten(2) for band in bands], 2).flatten(1)

    def _channels(self, images: Tensor) -> Tensor:
        return images.real.flatten(0, 1)[:, None] if self.model.real else channels(images.flatten(0, 1))
