"""Whether two files belong together."""

from pathlib import Path

from injflow.core.errors import FileError, SizeMismatch, dimensions
from injflow.core.in_memory import Input
from injflow.io.storage import hdf5


def check_size(data: Path, shape: tuple[int, ...], prior: Path, trained_shape: tuple[int, ...]) -> None:
    """Refuse the images in `data` unless their shape (C, H, W) is the one that `prior` was trained on."""
    if tuple(shape) != trained_shape:
        raise size_error(data, shape, prior, trained_shape)


def size_error(data: Input, shape: tuple[int, ...], prior: Path | None, trained_shape: tuple[int, ...]) -> FileError:
    """The error that names both files and both shapes."""
    return FileError(
        f"{data} holds images of size {dimensions(shape)}, but {prior or 'the prior'} was trained on "
        f"{dimensions(trained_shape)}.\n{SizeMismatch(shape, trained_shape).remedy}"
    )


def was_trained_on(model: Path, content_hash: str) -> bool:
    """Whether the images with that hash are the ones that a prior or a guide was made from."""
    with hdf5.open_file(model) as file:
        return bool(hdf5.read_provenance(file).get("inputs", {}).get("images", {}).get("sha256") == content_hash)
