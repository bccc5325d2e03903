"""Forward operators. A new kind is one file here and one entry in `injflow.core.registry.OPERATOR_CLASSES`."""

from pkgutil import resolve_name

from injflow.core.registry import OPERATOR_CLASSES
from injflow.physics.operators.base import Operator
from injflow.physics.operators.ct import Ct
from injflow.physics.operators.mask import Mask
from injflow.physics.operators.matrix import Matrix
from injflow.physics.operators.mri import Mri
from injflow.physics.operators.transforms import SinglePixel

__all__ = ["OPERATORS", "Ct", "Mask", "Matrix", "Mri", "Operator", "SinglePixel"]

OPERATORS: dict[str, type[Operator]] = {
    kind: resolve_name(f"{__name__}.{place.replace('.', ':')}") for kind, place in OPERATOR_CLASSES.items()
}
