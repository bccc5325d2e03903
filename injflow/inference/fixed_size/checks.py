"""Whether scans have a prior's size, and the protocol of its guide and its calibration."""

from collections.abc import Iterable

from injflow.inference.calibration import Calibration
from injflow.inference.compatibility import check_protocols
from injflow.inference.fixed_size.setup import setup_for
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.model.base import BasePrior
from injflow.physics.scans import ScanBatch


def check(prior: BasePrior, scans: ScanBatch, calibration: Calibration | None) -> None:
    """Raise `SizeMismatch` for scans of another size, and `MadeForOther` for another operator or noise level."""
    setup = setup_for(prior)
    setup.whitener.check_size(scans)
    if setup.guide is not None or calibration is not None:
        protocols = (operator.protocol() for operator in setup.operators(scans))
        check_protocols(setup.guide, calibration, protocols, scans.operator.describe())


def protocol_of(prior: BasePrior, batches: Iterable[ScanBatch]) -> tuple[list[WhitenedOperator], dict[str, str]]:
    """Every distinct pair of operator and noise level in the scans, and a description of the operator."""
    setup = setup_for(prior)
    operators: dict[WhitenedOperator, None] = {}
    parts: dict[str, str] = {}
    for scans in batches:
        singles = (single for stack in setup.operators(scans) for single in stack.singles)
        operators |= dict.fromkeys(map(setup.whitener.shared, singles))
        parts = parts or scans.operator.describe()
    return list(operators), parts
