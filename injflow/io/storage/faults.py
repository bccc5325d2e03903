"""Telling a fault of the machine, which may pass, from a fault of the input, which will not."""

import errno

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


def may_pass(error: BaseException | None) -> bool:
    """Whether the error, or one that led to it, is a fault of the disk or the network that a retry may cure."""
    while error is not None:
        if isinstance(error, ConnectionError | TimeoutError) or (
            isinstance(error, OSError) and error.errno in _PASSING
        ):
            return True
        error = error.__context__
    return False
