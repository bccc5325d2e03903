"""Echoes and planes that are solved together."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scanning import folder, fourier, imported  # noqa: F401
from scipy.ndimage import gaussian_filter

import injflow
from injflow.cli import main
from injflow.core import progress
from injflow.core.settings import ReconstructSettings
from injflow.core.slabs import Slab
from injflow.inference.grid.coupling import Volume, low_rank
from injflow.inference.joint_noise import JointNoise
from injflow.inference.preparation import Preparation
from injflow.inference.reconstruct import reconstruct
from injflow.io.storage.chunks import Chunks
from injflow.phantoms import phantoms
from injflow.physics.noise import GaussianNoise
from injflow.physics.scans import ScanBatch
from injflow.physics.specs import Ct
from injflow.physics.specs.coils import ring_of_coils

SIDE, AXES = 48, "echo,coil,row,column"
QUICK = {"draws": 8, "svi_steps": 10, "device": "cpu"}
SPOT = np.s_[22:26, 22:26]


def texture(shape, widths, seed=0):
    """Two tissues in a disc, in patches of about those widths."""
    field = gaussian_filter(np.random.default_rng(seed).standard_normal(shape), widths)
    axis = np.linspace(-1, 1, shape[-1])
    return (0.55 + 0.25 * np.tanh(4 * field / field.std())) * (np.hypot(axis[:, None], axis) < 0.85)


def echoes(count=4):
    tissue = texture((SIDE, SIDE), 1.5)
    return tissue * np.exp(-np.arange(count)[:, None, None] * 0.3 * (1 - tissue))


def scanned(images, coils=None):
    """Twelve central lines, and an eighth of the others: another eighth for each image."""
    rng, lines = np.random.default_rng(1), np.arange(SIDE)
    kspace = fourier(images[:, None] * (ring_of_coils(3, (SIDE, SIDE)) if coils is None else coils))
    kspace += 0.01 * rng.standard_normal((*kspace.shape, 2)).view(complex)[..., 0]
    masks = (np.abs(lines - 23.5) < 6) | (lines % 8 == 2 * np.arange(len(images))[:, None] % 8)
    return (kspace * masks[:, None, None]).astype(np.complex64)


def error(result, truth):
    return np.linalg.norm(result.mean[:, 0].numpy() - truth)


def likeness(result):
    """The correlation between the draws of neighbouring images."""
    changes = (result.draws - result.mean[:, None]).flatten(1)
    return float(torch.cosine_similarity(changes[1:], changes[:-1]).mean())


@pytest.mark.parametrize("sides", [(8, 8), (5, 11)])
def test_the_low_rank_filter_is_a_wiener_filter_of_each_block(sides):
    images, thresholds = torch.randn(3, 1, *sides, dtype=torch.cdouble), torch.tensor([0.5, 1, 2]).double()
    block = np.pad(images[:, 0].numpy(), [(0, 0), (0, 8), (0, 8)], "wrap")[:, :8, :8].reshape(3, -1)
    covariance = block @ block.conj().T / 64
    expected = (covariance @ np.linalg.inv(covariance + np.diag(thresholds)) @ block).reshape(3, 8, 8)
    assert np.allclose(low_rank(images, thresholds, (0, 0))[:, 0, :, :8], expected[:, : sides[0]])


@pytest.mark.parametrize("count", [2, 7])
def test_each_view_of_a_volume_is_turned_back_exactly(count):
    inputs, shapes = torch.randn(3, count, 2, 9, 10, dtype=torch.cfloat), set()

    def unchanged(inputs, noise, peak):
        shapes.add(inputs.shape[1])
        return inputs[0]

    for step in (6, 7, 8):
        found = Volume(torch.rand(count) + 1, False).cleaned(unchanged, inputs, *torch.ones(2, count), step)
        assert torch.allclose(found, inputs[0], atol=1e-5)
    assert shapes == {count, 9, 10}


def test_noise_is_standard_and_follows_the_details_also_from_one_slab_to_the_next():
    fields = torch.randn(11, 1, 64, 64)
    images, seeds = (10 + fields[1:] + fields[:-1]).to(torch.cfloat), torch.zeros(10, dtype=torch.long)
    before = JointNoise.of(images[:7], seeds[:7], 0, 0)[:5]
    after = JointNoise.of(images[3:], seeds[3:], 3, 0)[2:]
    white = torch.cat([noise.white(torch.zeros(1, 1, dtype=torch.long), 20_000)[0] for noise in (before, after)])
    expected = torch.eye(10) + torch.full((9,), 0.5).diag(1) + torch.full((9,), 0.5).diag(-1)
    assert (white.cov() - expected).abs().max() < 0.08


def test_a_series_shares_its_maps_unless_an_image_had_other_coils():
    coils = np.stack([ring_of_coils(3, (SIDE, SIDE))] * 4)

    def sets_of_maps():
        scans = injflow.read_scan(scanned(echoes(), coils), axes=AXES).batch
        return len(Preparation(scans, torch.ones(())).together(np.arange(4), True).model.operator.maps)

    assert sets_of_maps() == 1
    coils[2] = coils[2, ::-1]
    assert sets_of_maps() == 4


@pytest.mark.slow
def test_echoes_gain_from_each_other_and_a_spot_in_one_stays_there():
    plain, spotted = echoes(), echoes()
    spotted[2][SPOT] += 0.3
    scan = injflow.read_scan(scanned(plain), axes=AXES)
    together, alone = (injflow.reconstruct(scan, joint=joint, **QUICK) for joint in (True, False))
    assert set(together.estimator) == {"joint grid"} and set(together.verdict) == {"trusted"}
    assert error(together, plain) < 0.8 * error(alone, plain)
    assert likeness(together) > 0.1 > abs(likeness(alone))
    with_spot = injflow.reconstruct(injflow.read_scan(scanned(spotted), axes=AXES), **QUICK)
    shares = np.array([change[SPOT].mean() for change in (with_spot.mean - together.mean)[:, 0]]) / 0.3
    assert shares[2] > 0.8 and np.abs(shares[[0, 1, 3]]).max() < 0.1


@pytest.mark.slow
def test_unrelated_frames_come_out_as_they_do_alone():
    scan = injflow.read_scan(scanned(phantoms(3, SIDE, seed=0) / 255), axes="frame,coil,row,column")
    together, alone = (injflow.reconstruct(scan, joint=joint, **QUICK) for joint in (True, False))
    assert set(together.estimator) == {"grid"} and torch.allclose(together.mean, alone.mean, atol=2e-3)


@pytest.mark.slow
def test_ct_slices_gain_from_their_neighbours_in_the_steps_that_were_expected():
    truth, spec = texture((10, 32, 32), 2), Ct((1, 32, 32), np.arange(0, 180, 4.0))
    y = spec.physics().A(torch.tensor(truth[:, None]).float()).numpy()
    y = y + np.random.default_rng(0).standard_normal(y.shape, np.float32)
    scans = ScanBatch(y, GaussianNoise(np.array(1.0)), spec, slabs=(Slab(range(10), range(2, 8), True),))
    prior, settings, reports = injflow.load_prior(), ReconstructSettings(draws=8, svi_steps=10, correct=False), []
    with progress.listening(reports.append), progress.piece(range(6)):
        together = reconstruct(prior, scans, settings)
    alone = reconstruct(prior, scans.take(slice(2, 8)), settings)
    assert error(together, truth[2:8]) < 0.92 * error(alone, truth[2:8])
    assert likeness(together) > 0.2 > abs(likeness(alone))
    assert reports[-1].done == pytest.approx(reports[-1].expected, rel=0.02)


@pytest.mark.slow
@pytest.mark.usefixtures("folder")
def test_series_whose_rows_lie_apart_depend_on_neither_chunks_nor_an_interruption(monkeypatch):
    np.save("scan.npy", np.stack([scanned(echoes(3)), scanned(echoes(3)[:, ::-1])], 1))
    assert "Found 6 images (3 echoes, 2 slices)" in imported("scan.npy --axes echo,slice,coil,row,column")[1]
    expected, write = injflow.reconstruct("out.h5", draws=4, device="cpu"), Chunks.write

    def interrupted(chunks, rows, arrays):
        if rows.start == 3:
            raise KeyboardInterrupt
        write(chunks, rows, arrays)

    line = "reconstruct out.h5 --draws 4 --device cpu --out result.h5 --chunk"
    with monkeypatch.context() as patch:
        patch.setattr(Chunks, "write", interrupted)
        assert main(f"{line} 4".split()) != 0
    assert len(list(Path(".result.h5.chunks").glob("*.npz"))) >= 4
    assert main(f"{line} 1".split()) == 0
    found = injflow.load_result("result.h5")
    assert set(found.estimator) == {"joint grid"} and torch.equal(found.mean, expected.mean)
    assert ((found.draws - expected.draws).abs() <= found.std[:, None] / 32).all()


@pytest.mark.usefixtures("folder")
def test_import_calls_an_echo_an_echo():
    np.save("scan.npy", scanned(echoes()))
    shown = imported(f"scan.npy --axes {AXES}")[1]
    assert "Found 4 echoes of 48×48" in shown and "a mask for each echo" in shown
