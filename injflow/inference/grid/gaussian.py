"""The posterior about an estimate, and joint draws from it.

With b and s fixed at the estimate, the flow's coordinates are independent Gaussians, and x is linear in them:

    x = x̂ + B w,   w ~ N(0, I),   B = exp(iφ) T⁻¹ diag(s)

So w | y has the precision I + (A B)ᴴ(A B)/σ². A draw takes ξ and e from the prior and the noise, and then solves
for the w nearest to ξ that measures as e.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from injflow.core.arrays import derived_seed
from injflow.inference.grid.estimate import Estimate
from injflow.inference.linear.conjugate_gradients import SmallResidual, conjugate_gradients
from injflow.model.grid.frame import channels, complex_image, smooth_phase
from injflow.model.grid.prior import GridPrior
from injflow.model.grid.transform import CELL, Transform, wrapped
from injflow.physics.linear_model import LinearModel, per_scan
from injflow.physics.whitened import normal_numbers

SOLVER_STEPS = 14
"""The spread is trained with this many, so it allows for what they leave unsolved."""
_EVENING = 0.01
"""The preconditioner evens out only scales far above the noise. On simulated scans this left the least error after
12 steps, of 0.25, 0.03 and 0.01, and under half of what no preconditioner leaves."""
_TOLERANCE = 0.001
"""The mean square of the residual at which a draw is finished. It bounds the draw's error, in posterior variances."""


@dataclass(frozen=True)
class LocalGaussian:
    """`scales` holds s for each band, as (B·P, channels, h, w), and `phase` is exp(iφ), (B, P, H, W).

    A real model's bands have one channel for each of a complex one's two. `noise` σ is (B,).
    """

    model: LinearModel
    transform: Transform
    scales: list[Tensor]
    phase: Tensor
    noise: Tensor

    @classmethod
    def about(cls, prior: GridPrior, found: Estimate, inferred: Tensor) -> "LocalGaussian":
        """With the scales that the prior reads from an estimate and its `inferred` part."""
        model, planes = found.model, found.image.shape[1]
        phase = torch.ones_like(found.image) if model.real else smooth_phase(found.image)
        turn = phase.conj() / per_scan(found.peak, phase)
        image, *hints = ((x * turn).flatten(0, 1) for x in (found.image, inferred, 4 * found.wobble))
        peak = found.peak.repeat_interleave(planes)
        scales = prior.scales(image, hints, found.noise.repeat_interleave(planes) / peak)
        scales = [per_scan(peak, band) * band[:, :: 1 + model.real] for band in scales]
        return cls(model, prior.transform, scales, phase, found.noise)

    def rescaled(self, factors: Tensor, noise_factor: Tensor) -> "LocalGaussian":
        """With a factor on each band's scales, and one on the noise."""
        scales = [factor * band for factor, band in zip(factors, self.scales, strict=True)]
        return replace(self, scales=scales, noise=noise_factor * self.noise)

    def deviations(self, seed: int, count: int, max_steps: int = SOLVER_STEPS) -> Tensor:
        """Draws of x − x̂, (count, P, H, W). With several scans, `count` is B, and each gets one."""
        size = sum(band[0].numel() for band in self.scales) * self.phase.shape[1]
        start = normal_numbers(derived_seed(f"{seed} prior"), (count, size), self.noise)
        noise = self.model.random_noise(derived_seed(f"{seed} noise"), count, self.noise)
        precision = self.noise[:, None] ** -2

        def matrix(w: Tensor) -> Tensor:
            return torch.addcmul(w, self._adjoint(self.model.normal(self._images(w))), precision)

        rhs = self._adjoint(self.model.adjoint(noise) - self.model.normal(self._images(start))) * precision
        scales = self._rows([band.unflatten(0, (len(precision), -1)) for band in self.scales])
        preconditioner = 1 / (1 + _EVENING * scales.square() * precision)
        change = conjugate_gradients(matrix, rhs, SmallResidual(_TOLERANCE * size), max_steps, preconditioner).value
        return self._images(start + change)

    def bands(self, images: Tensor) -> list[Tensor]:
        """Images (N, P, H, W) in the flow's coordinates, laid out as `scales` is."""
        return self.transform.analyse(self._channels(wrapped(images * self.phase.conj())))

    def _images(self, w: Tensor) -> Tensor:
        """B w."""
        planes, height, width = self.phase.shape[1:]
        parts = w.view(len(w), planes, -1).split([band[0].numel() for band in self.scales], 2)
        # Each band of w is held channels last, as the transform wants it.
        bands = [
            (part.view(len(w), planes, *band.shape[2:], -1).movedim(4, 2) * band.unflatten(0, (-1, planes))).flatten(
                0, 1
            )
            for part, band in zip(parts, self.scales, strict=True)
        ]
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
