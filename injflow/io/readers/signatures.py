"""Telling a format by a file's first bytes, without the library that reads it."""

PNG, JPEG = b"\x89PNG", b"\xff\xd8\xff"
TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_dicom(start: bytes) -> bool:
    """Old files have no preamble, and start with one of the first elements of group 2 or 8."""
    return start[128:132] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0" and start[2] <= 0x16)


def is_nifti(start: bytes) -> bool:
    return start[344:348] == b"n+1\0" or start[4:8] == b"n+2\0"


def is_half_of_a_pair(start: bytes) -> bool:
    return start[344:348] == b"ni1\0" or start[4:8] == b"ni2\0"
