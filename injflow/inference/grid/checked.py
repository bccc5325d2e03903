"""An estimate of some scans, with its check on held-back measurements."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from torch import Tensor

from injflow.core import progress
from injflow.core.settings import ReconstructSettings
from injflow.inference.grid import corrections, held_back
from injflow.inference.grid.coupling import Coupling
from injflow.inference.grid.estimate import Estimate, plug_and_play
from injflow.inference.grid.held_back import HeldBack
from injflow.inference.prepared import PreparedScans
from injflow.model.grid.prior import GridPrior
from injflow.physics.conditioning import conditioned
from injflow.physics.instrument.base import Residuals
from injflow.physics.linear_model import LinearModel


def model_for(prior: GridPrior, scans: PreparedScans) -> LinearModel:
    """The scans' model in the form that the prior was trained on. Cartesian MRI has it already."""
    if scans.groups.cartesian:
        return scans.model
    stored = prior.architecture.corrections
    return conditioned(scans.model) if stored is None else corrections.damped(scans, stored)


@dataclass(frozen=True)
class Checked:
    """`held` is None without the self-check, or where no scan can spare a measurement."""

    scans: PreparedScans
    estimate: Estimate
    held: HeldBack | None

    @classmethod
    def of(
        cls, prior: GridPrior, scans: PreparedScans, settings: ReconstructSettings, coupling: Coupling | None = None
    ) -> Self:
        progress.stage("estimating")
        estimate = plug_and_play(prior, model_for(prior, scans), settings.steps, scans.coils is not None, coupling)
        return cls(scans, estimate, held_back.check(prior, scans, estimate, coupling) if settings.self_check else None)

    def __getitem__(self, rows: slice) -> "Checked":
        return Checked(self.scans[rows], self.estimate[rows], None if self.held is None else self.held[rows])

    @cached_property
    def _held_errors(self) -> Tensor:
        assert self.held is not None
        return self.held.error.nan_to_num(0)

    def residuals(self, place: int) -> Residuals:
        """Those of the scan at this place."""
        row, estimate, held = slice(place, place + 1), self.estimate, self.held
        return Residuals(
            model=estimate.model[row],
            image=estimate.image[row],
            noise=estimate.noise[row],
            unit=self.scans.unit[place],
            held=None if held is None else held.entries[row if len(held.entries) > 1 else slice(1)],
            predicted=None if held is None else held.prediction[row],
            held_error=None if held is None else self._held_errors[place],
        )
