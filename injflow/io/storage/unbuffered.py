"""Writing an HDF5 file so that a full disk is an ordinary error."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from injflow.io.storage.atomic import replacing


@contextmanager
def replacing_hdf5(path: Path) -> Iterator[h5py.File]:
    """A new file, which takes the place of `path` if the block ends without an error.

    By default HDF5 holds small writes back until a dataset is closed. h5py can only print an error from there, so the
    values are lost without an exception, and the process may then crash. Without buffers, each write fails by itself.
    """
    access, creation = h5py.h5p.create(h5py.h5p.FILE_ACCESS), h5py.h5p.create(h5py.h5p.FILE_CREATE)
    access.set_sieve_buf_size(0)
    access.set_cache(0, 0, 0, 0)
    # The rest is as h5py.File has it.
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
    creation.set_obj_track_times(False)
    with replacing(path) as temporary:
        try:
            with h5py.File(h5py.h5f.create(os.fsencode(temporary), fcpl=creation, fapl=access)) as file:
                yield file
        except RuntimeError as error:
            # This is how a write fails as the file is closed.
            if found := re.search(r"errno = (\d+)", str(error)):
                raise OSError(int(found[1]), os.strerror(int(found[1]))) from None
            raise
