"""Measurement operators. A new kind is one file here and one entry in `OPERATORS`."""

from injflow.physics.operators.base import Operator
from injflow.physics.operators.ct import Ct
from injflow.physics.operators.mask import Mask
from injflow.physics.operators.matrix import Matrix
from injflow.physics.operators.mri import Mri
from injflow.physics.operators.transforms import SinglePixel, Structured

OPERATORS: dict[str, type[Operator]] = {
    operator.kind: operator for operator in (Matrix, Mask, Mri, Ct, SinglePixel, Structured)
}
