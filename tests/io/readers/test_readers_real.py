"""Files from instruments and clinical systems, against values that were found without injflow."""

from pathlib import Path

import nibabel
import numpy as np
import pytest

from injflow.io.readers import read_images
from injflow.io.readers.matlab import read_variables

FORMATS = Path(__file__).parents[4] / "shared" / "formats"
pytestmark = pytest.mark.skipif(not FORMATS.exists(), reason="the sample files are not beside the checkout")


@pytest.mark.parametrize(
    ("name", "shape", "least", "most", "mean", "peak"),
    [
        ("psf.tif", (61, 128, 128), 59, 7792, 143.0984, (30, 71, 64)),
        ("IXI012-HH-1211_T1.nii.gz", (120, 120, 90), 0, 3543.282, 393.2464, None),
        ("CT_small.dcm", (1, 128, 128), -896, 1167, -119.0739, (0, 64, 61)),
        ("MR_small.dcm", (1, 64, 64), 127, 2145, 518.8813, (0, 0, 9)),
        ("CR_monochrome1_6154.dcm", (1, 16, 16), 1563.896, 2116.568, 1926.274, (0, 15, 1)),
        ("rtdose.dcm", (15, 10, 10), 0.795, 1.254, 1.013273, None),
        ("emri_small.dcm", (10, 64, 64), 0, 467, 109.6991, (7, 55, 9)),
        ("htc2022_01a_recon_fbp.mat", (1, 512, 512), -0.00071754, 0.00687174, 0.00337158, None),
        ("htc2022_01a_recon_fbp_seg.mat", (1, 512, 512), 0, 1, 0.653435, None),
    ],
)
def test_the_right_values(name, shape, least, most, mean, peak):
    images = read_images(FORMATS / name).images[:, 0]
    assert images.shape == shape
    assert [images.min(), images.max(), images.mean(dtype=float)] == pytest.approx([least, most, mean], rel=2e-6)
    assert peak in (None, np.unravel_index(images.argmax(), shape))


def test_a_head_stored_in_sagittal_slices_gives_axial_ones():
    path = FORMATS / "IXI012-HH-1211_T1.nii.gz"
    found = read_images(path)
    np.testing.assert_allclose(found.images[70, 0], nibabel.load(path).get_fdata()[:, 70, ::-1], rtol=1e-6)
    np.testing.assert_allclose(found.affines[0] @ [0, 89, 0, 1], [-88.161, 118.232, -135.268, 1], atol=1e-3)


def test_matlabs_own_v73_files():
    np.testing.assert_allclose(
        read_variables(FORMATS / "testhdf5_7.4_GLNX86.mat")["testdouble"], np.arange(9)[None] * np.pi / 4, strict=True
    )
    expected = [[1, -1, 1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j, 1j]]
    assert read_variables(FORMATS / "complex_v73.mat")["imaginary"].tolist() == expected
