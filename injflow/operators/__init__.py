"""Measurement operators. A new kind is one file here and one entry in `OPERATORS`."""

from injflow.operators.base import Operator
from injflow.operators.ct import Ct
from injflow.operators.mask import Mask
from injflow.operators.matrix import Matrix
from injflow.operators.mri import Mri
from injflow.operators.transforms import SinglePixel, Structured

OPERATORS: dict[str, type[Operator]] = {
    operator.kind: operator for operator in (Matrix, Mask, Mri, Ct, SinglePixel, Structured)
}
