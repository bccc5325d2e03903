"""Forward operators as files hold them. A new kind is one file here, and an entry in `registry.OPERATOR_CLASSES`."""

from pkgutil import resolve_name

from injflow.core.registry import OPERATOR_CLASSES
from injflow.physics.specs.base import OperatorSpec
from injflow.physics.specs.ct import Ct
from injflow.physics.specs.mask import Mask
from injflow.physics.specs.matrix import Matrix
from injflow.physics.specs.mri import Mri
from injflow.physics.specs.transforms import SinglePixel

__all__ = ["OPERATORS", "Ct", "Mask", "Matrix", "Mri", "OperatorSpec", "SinglePixel"]

OPERATORS: dict[str, type[OperatorSpec]] = {
    kind: resolve_name(f"{__name__}.{place.replace('.', ':')}") for kind, place in OPERATOR_CLASSES.items()
}
