"""Telling a fault of the machine, which may pass, from a fault of the input, which will not."""

import errno

from injflow.storage.atomic import causes

_PASSING = {
    errno.EAGAIN,  # which is also what HDF5 gives for a file that a writer has locked
    errno.EBUSY,
    errno.EDQUOT,
    errno.EHOSTUNREACH,
    errno.EIO,
    errno.EMFILE,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ENFILE,
    errno.ENOLCK,
    errno.ENOSPC,
    errno.ENOTCONN,
    errno.ESTALE,
}


def may_pass(error: BaseException) -> bool:
    """Readers report every failure as an `InputError`, so this looks at what the system had raised before it."""
    return any(
        isinstance(cause, ConnectionError | TimeoutError) or (isinstance(cause, OSError) and cause.errno in _PASSING)
        for cause in causes(error)
    )
