"""The wavelet basis of the posterior's Gaussian."""

import pytest
import torch

from injflow.inference.grid.basis import Coefficients, WaveletBasis
from injflow.model.grid.transform import Transform


def test_the_haar_basis_is_the_learned_transform_without_its_couplings():
    x = torch.randn(2, 2, 16, 24).double()
    torch.testing.assert_close(WaveletBasis("haar").analyse(x), Transform(couplings=False).analyse(x))


def test_the_symlets_are_orthonormal_and_blind_to_cubics_away_from_the_edges():
    basis, x = WaveletBasis("symlet"), torch.zeros(1, 2, 104, 112).double()
    x[..., 48:56, 48:64] = torch.randn(2, 8, 16)
    torch.testing.assert_close(basis.synthesise(basis.analyse(x)), x)
    cubic = torch.linspace(-1, 2, 32, dtype=torch.double) ** 3
    details = basis.analyse((cubic + cubic[:, None])[None, None])[0]
    assert details[..., 2:-2, 2:-2].abs().max() < 1e-9


@pytest.mark.parametrize("wavelet", ["haar", "symlet"])
@pytest.mark.parametrize("real", [False, True])
def test_analysis_is_the_transpose_of_synthesis_for_any_sides(wavelet, real):
    basis, phase = WaveletBasis(wavelet), torch.randn(2, 3, 13, 24, dtype=torch.cdouble).sgn() ** (not real)
    bands = basis.analyse(torch.randn(6, 2 - real, 16, 24).double())
    layout = Coefficients(bands, phase, real)
    torch.testing.assert_close(layout.bands(layout.rows(bands)), bands)
    rows, images = torch.randn_like(layout.rows(bands).repeat(4, 1)), torch.randn(4, *phase.shape, dtype=torch.cdouble)
    torch.testing.assert_close(
        (layout.rows(basis.analyse(layout.channels(images))) * rows).sum(),
        (layout.images(basis.synthesise(layout.bands(rows))).conj() * images).real.sum(),
    )
