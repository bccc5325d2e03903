"""Writers of small files in the formats that scientists keep images in."""

import h5py
import imagecodecs
import nibabel
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate

AXIAL = (1, 0, 0, 0, 1, 0)
_CODECS = {
    uid.JPEGLosslessSV1: lambda frame, bits: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=bits),
    uid.JPEGLSLossless: lambda frame, bits: imagecodecs.jpegls_encode(frame),
}


def dataset(**tags):
    data = pydicom.Dataset()
    data.update(tags)
    return data


def save_dicom(path, pixels, syntax=uid.ExplicitVRLittleEndian, bits=None, more=(), **tags):
    """Grey pixels, as (rows, columns) or (frames, rows, columns)."""
    bits = bits or 8 * pixels.itemsize
    data = dataset(SOPClassUID=uid.CTImageStorage, StudyInstanceUID="1.2", SeriesInstanceUID="1.2.3", PatientID="P")
    data.set_pixel_data(pixels, "MONOCHROME2", bits)
    data.file_meta.TransferSyntaxUID = syntax
    if syntax in _CODECS:
        unsigned = pixels.view(f"u{pixels.itemsize}").reshape(-1, *pixels.shape[-2:]) & (2**bits - 1)
        data.PixelData = encapsulate([bytes(_CODECS[syntax](frame, bits)) for frame in unsigned])
        data["PixelData"].VR = "OB"
    data.update(tags)
    for element in more:
        data.add(element)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def save_nifti(path, volume, affine, slope=None, intercept=0, kind=nibabel.Nifti1Image):
    image = kind(volume, affine, dtype=volume.dtype)
    if slope is not None:
        image.header.set_slope_inter(slope, intercept)
    image.to_filename(path)
    return path


def save_v73(path, **arrays):
    """As MATLAB does it: HDF5 behind 512 bytes of its own, with each array's axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[name] = array.T
            kind = {"float64": "double", "float32": "single"}.get(array.dtype.name, array.dtype.name)
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path
