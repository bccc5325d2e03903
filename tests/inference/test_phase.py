"""The phase of scans whose coil maps are estimated: between the images of a series, and between methods."""

import numpy as np
import pytest
import torch

import injflow
from injflow.io.importers.coils import to_kspace
from injflow.phantoms import phantoms
from injflow.physics.nonuniform import to_samples
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.non_cartesian import radial

SIDES, QUICK = (48, 48), {"draws": 2, "self_check": False, "svi_steps": 2}
ROWS, COLUMNS = np.mgrid[-1:1:48j, -1:1:48j]
HEAD = phantoms(1, 48, seed=5)[0] / 255
FIELD, INSIDE = 0.9 + 1.2 * ROWS - 0.7 * ROWS * COLUMNS, HEAD > 0.3
# The coils' phases wind, so that any one mixture of them is blind somewhere.
COILS = ring_of_coils(4, SIDES) * np.exp(2j * np.arange(4)[:, None, None] * (ROWS + COLUMNS / 2))
VIEWS = np.stack([COILS * HEAD * np.exp(echo * (1j * FIELD - 0.2 - 0.2 * COLUMNS)) for echo in range(3)])
KEPT = (np.arange(48) % 2 == 0) | (abs(np.arange(48) - 24) < 8)


def scan_of(folder, samples, **importing):
    noise = np.random.default_rng(0).standard_normal((*samples.shape, 2)) @ [0.002, 0.002j]
    np.save(folder / "scan.npy", ((samples + noise) * (samples != 0)).astype(np.complex64))
    return injflow.read_scan(folder / "scan.npy", **importing)


def miss(phase, expected):
    return np.quantile(np.abs(np.angle(np.exp(1j * (np.asarray(phase) - np.asarray(expected)))))[INSIDE], 0.95)


@pytest.mark.parametrize("method", ["full", "sense"])
@pytest.mark.parametrize("pattern", ["lines", pytest.param("spokes", marks=pytest.mark.slow)])
def test_the_phase_between_echoes_is_the_field_map(tmp_path, pattern, method):
    if pattern == "lines":
        scan = scan_of(tmp_path, to_kspace(VIEWS) * KEPT, axes=["echo", "coil", "row", "column"])
    else:
        np.save(tmp_path / "points.npy", points := radial(60, SIDES))
        samples = np.stack([to_samples(views, points.reshape(-1, 2)).reshape(4, 60, -1) for views in VIEWS])
        axes = ["echo", "coil", "shot", "sample"]
        scan = scan_of(tmp_path, samples, axes=axes, trajectory=f"{tmp_path}/points.npy", size=48)
    phase = injflow.reconstruct(scan, method=method, **QUICK).phase[:, 0]
    assert max(miss(phase[echo] - phase[0], echo * FIELD) for echo in (1, 2)) < 0.1


@pytest.mark.parametrize("coils", [slice(None), slice(1)], ids=["4 coils", "1 coil"])
def test_methods_agree_on_the_phase_and_give_back_the_coils_images(tmp_path, coils):
    views = VIEWS[1, coils]
    scan = scan_of(tmp_path, to_kspace(views), noise_std=0.002)
    results = [injflow.reconstruct(scan, method=method, **QUICK) for method in ("full", "sense", "tv", "naive")]
    for result in results:
        assert miss(result.phase[0, 0], results[0].phase[0, 0]) < 0.1
        seen = (result.coil_maps * result.complex_image)[0].numpy()
        assert np.linalg.norm((seen - views)[:, INSIDE]) < 0.05 * np.linalg.norm(views[:, INSIDE]), result.estimator
    assert len(views) > 1 or miss(results[1].phase[0, 0], np.angle(views[0])) < 0.1
    injflow.save_result(results[0], tmp_path / "result.h5")
    assert torch.equal(injflow.load_result(tmp_path / "result.h5").coil_maps, results[0].coil_maps)
