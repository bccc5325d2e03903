"""Whether two files belong together."""

from pathlib import Path

from injflow.errors import FileError, dimensions


def check_size(data: Path, shape: tuple[int, ...], prior: Path, trained_shape: tuple[int, ...]) -> None:
    if tuple(shape) != trained_shape:
        raise FileError(
            f"{data} holds images of size {dimensions(shape)}, but {prior} was trained on "
            f"{dimensions(trained_shape)}.\nUse a prior of the same size. --size resamples clean images."
        )
