"""The variables of a MATLAB file, v5 or v7.3, in MATLAB's own shapes and classes.

What is nested gets the name that MATLAB would use: `scan.parameters.angles`, `runs(2).data`, `slices{3}`. Numeric
arrays have two axes or more, text is `str`, and sparse matrices are made dense. Objects and empty arrays are left out.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy  # It loads a submodule on first use.

from injflow.core.errors import about
from injflow.core.limits import check_array_shape, check_matrix_shape, check_unpacked
from injflow.io.readers.damage import decoding
from injflow.io.readers.mapped import row_major_strides
from injflow.io.readers.matlab_damage import check_v5
from injflow.io.readers.matlab_large import LargeArray, large_variables
from injflow.io.stored_size import check_dataset

_NUMERIC = {"double", "single", "logical", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
_ITEM_BYTES = {"double": 8, "single": 4, "cell": 8, "struct": 8}
"""In memory. A v5 file may store small whole numbers as bytes."""


class DiskArray:
    """An array of a v7.3 file, read only when it is sliced. HDF5 holds it with its axes reversed."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        self.shape: tuple[int, ...] = dataset.shape[::-1]
        self.chunks: tuple[int, ...] | None = dataset.chunks and dataset.chunks[::-1]
        self.strides = row_major_strides(dataset)[::-1]
        self.dtype: np.dtype = dataset.dtype
        if dataset.dtype.names:
            self.dtype = np.result_type(dataset.dtype["real"], np.complex64)
        elif _class(dataset) == "logical":
            self.dtype = np.dtype(bool)

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        check_dataset(self._dataset)
        whole = (slice(None),) * (len(self.shape) - len(index))
        values = np.asarray(self._dataset[(*index, *whole)[::-1]])
        if values.dtype.names:
            values = values["real"] + 1j * values["imag"]
        return values.astype(self.dtype, copy=False).T


Variable = np.ndarray | DiskArray | LargeArray | str


def is_matlab(start: bytes) -> bool:
    """Whether a file that starts with these 128 bytes is one of MATLAB's."""
    return (start.startswith(b"MATLAB ") and b"MAT-file" in start[:20]) or start[124:128] in (b"\0\1IM", b"\1\0MI")


def read_variables(path: Path) -> dict[str, np.ndarray | str]:
    """Every variable, in memory."""
    with open_variables(path) as variables:
        for name, value in variables.items():
            if isinstance(value, DiskArray):
                check_array_shape(value.shape, name)
        return {name: value if isinstance(value, str) else value[()] for name, value in variables.items()}


@contextmanager
def open_variables(path: Path, lazily: bool = False) -> Iterator[dict[str, Variable]]:
    """Every variable. Those of a v7.3 file stay on disk, and can be sliced until the block ends.

    With `lazily`, so do the large ones of a v5 file.
    """
    with about(path), decoding("a MATLAB file"):
        if not h5py.is_hdf5(path):
            yield _read_v5(path, lazily)
            return
        with h5py.File(path, "r") as file:
            yield dict(pair for name in file if not name.startswith("#") for pair in _walk_v73(name, file[name]))


def _read_v5(path: Path, lazily: bool) -> dict[str, Variable]:
    with path.open("rb") as file, warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        if is_v5 := scipy.io.matlab.matfile_version(file)[0] == 1:
            check_v5(file)
        declared, file_bytes = scipy.io.whosmat(file), path.stat().st_size
        for name, shape, kind in declared:
            check_array_shape(shape, name)
            check_unpacked(shape, _ITEM_BYTES.get(kind, 1), file_bytes, name, sparse=kind in ("sparse", "logical"))
        large: dict[str, Variable] = dict(large_variables(file)) if is_v5 and lazily else {}
        others = [name for name, _, _ in declared if name not in large] if large else None

        def load(mat_dtype: bool) -> dict[str, Variable]:
            loaded = scipy.io.loadmat(file, mat_dtype=mat_dtype, variable_names=others)
            return dict(
                pair
                for name in loaded
                if not name.startswith("__")
                for pair in _walk_v5(name, loaded[name], file_bytes)
            )

        # MATLAB stores a double array of small whole numbers as bytes. `mat_dtype` restores its class, but drops
        # every imaginary part, so those come from a second reading.
        variables = load(mat_dtype=True)
        if any(issubclass(warning.category, np.exceptions.ComplexWarning) for warning in raised):
            variables |= {name: value for name, value in load(mat_dtype=False).items() if np.iscomplexobj(value)}
        return large | variables


def _walk_v5(name: str, value: Any, file_bytes: int) -> Iterator[tuple[str, Variable]]:
    if scipy.sparse.issparse(value):
        yield name, _dense(name, value, file_bytes)
    elif type(value) is not np.ndarray or value.size == 0:
        return
    elif value.dtype.names:
        for index, record in enumerate(value.ravel("F"), 1):
            for field in value.dtype.names:
                inner = f"{name}({index}).{field}" if value.size > 1 else f"{name}.{field}"
                yield from _walk_v5(inner, record[field], file_bytes)
    elif value.dtype == object:
        for index, cell in enumerate(value.ravel("F"), 1):
            yield from _walk_v5(f"{name}{{{index}}}", cell, file_bytes)
    else:
        yield name, "\n".join(value.ravel()) if value.dtype.kind == "U" else value


def _walk_v73(name: str, node: h5py.HLObject) -> Iterator[tuple[str, Variable]]:
    if "MATLAB_sparse" in node.attrs:
        yield name, _sparse_v73(name, node)
    elif isinstance(node, h5py.Group):
        for field, member in node.items() if _class(node) in ("struct", "") else ():
            # A struct array keeps, for each field, references that have no class of their own.
            if _holds_references(member) and not _class(member):
                for index, target in _targets(name, member):
                    yield from _walk_v73(f"{name}({index}).{field}", target)
            else:
                yield from _walk_v73(f"{name}.{field}", member)
    elif node.attrs.get("MATLAB_empty"):
        return
    elif _holds_references(node):
        for index, target in _targets(name, node):
            yield from _walk_v73(f"{name}{{{index}}}", target)
    elif _class(node) == "char":
        check_dataset(node, name)
        yield name, "\n".join(row.astype("<u2").tobytes().decode("utf-16-le") for row in node[()].T)
    elif _class(node) in _NUMERIC or not _class(node):
        yield name, DiskArray(node)


def _sparse_v73(name: str, node: h5py.Group) -> np.ndarray:
    shape = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
    check_matrix_shape(shape, name)
    for part in node.values():
        check_dataset(part, name)
    columns = (DiskArray(node["data"])[()], node["ir"][()], node["jc"][()]) if "data" in node else shape
    return _dense(name, scipy.sparse.csc_array(columns, shape), node.file.id.get_filesize())


def _dense(name: str, matrix: Any, file_bytes: int) -> np.ndarray:
    check_matrix_shape(matrix.shape, name)
    check_unpacked(matrix.shape, matrix.dtype.itemsize, file_bytes, name, sparse=True)
    matrix = matrix.tocsc()
    matrix.check_format()
    return matrix.toarray()


def _class(node: h5py.HLObject) -> str:
    found = node.attrs.get("MATLAB_class", "")
    return found.decode() if isinstance(found, bytes) else str(found)


def _holds_references(node: h5py.HLObject) -> bool:
    return isinstance(node, h5py.Dataset) and h5py.check_ref_dtype(node.dtype) is not None


def _targets(name: str, references: h5py.Dataset) -> Iterator[tuple[int, h5py.HLObject]]:
    check_dataset(references, name)
    return enumerate((references.file[reference] for reference in references[()].ravel()), 1)
