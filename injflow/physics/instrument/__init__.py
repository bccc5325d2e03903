"""The ways in which a real instrument departs from its nominal operator, for each kind of operator."""

from injflow.physics.instrument.base import Fault
from injflow.physics.instrument.ct import Alignment, Dose, Gains, Zingers
from injflow.physics.instrument.mri import Delays, Motion, Spikes

FAULTS: dict[str, tuple[type[Fault], ...]] = {
    "mri": (Spikes, Motion),
    "non_cartesian": (Spikes, Delays, Motion),
    "ct": (Zingers, Gains, Dose, Alignment),
}
"""By the operator's kind, in the order in which they are undone."""
