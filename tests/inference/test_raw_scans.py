"""Complex multi-coil scans, from a raw file to a result, with the built-in prior and no flag."""

import numpy as np
import pytest
from helpers import arrays, coverage
from scipy.io import savemat

from injflow.cli import main
from injflow.io.importers.coils import to_image, to_kspace
from injflow.phantoms import phantoms
from injflow.physics.specs.coils import ring_of_coils

SIDES, NOISE = (72, 63), 0.006
COLUMNS = np.broadcast_to((np.arange(63) % 3 == 1) | (abs(np.arange(63) - 31) < 7), SIDES)
ROWS, ACROSS = np.meshgrid(*(np.linspace(-1, 1, side) for side in SIDES), indexing="ij")
PHASE = ROWS + 1.5 * ACROSS**2


def coil_views(coils=4):
    head = phantoms(1, 72, seed=5)[0, :, 4:67] / 255
    texture = 1 + 0.1 * np.random.default_rng(0).standard_normal(SIDES)
    return head * texture * np.exp(1j * PHASE) * (ring_of_coils(coils, SIDES) if coils > 1 else np.ones((1, 1, 1)))


def noisy(views, level=NOISE):
    real, imaginary = np.random.default_rng(1).normal(0, level, (2, *views.shape))
    return to_kspace(views) + real + 1j * imaginary


def error(image, views):
    return float(np.sqrt(np.mean((image - np.linalg.norm(views, axis=0)) ** 2)))


@pytest.fixture(scope="module")
def reconstructed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")

    def run(kspace, settings="draws = 2\nself_check = false\nsvi_steps = 2", flags=""):
        np.save(folder / "scan.npy", kspace.astype(np.complex64))
        (folder / "settings.toml").write_text(settings)
        line = f"reconstruct {folder}/scan.npy --config {folder}/settings.toml --out {folder}/result.h5 {flags}"
        assert main(line.split()) == 0
        found = arrays(folder / "result.h5")
        return {
            name.split("/")[1]: values[0].squeeze() if values.ndim > 1 else values[0]
            for name, values in found.items()
            if "/" in name
        }

    return run


@pytest.fixture(scope="module")
def usual(reconstructed):
    return reconstructed(noisy(coil_views()) * COLUMNS, "draws = 32")


def test_the_result_is_accurate_and_its_intervals_hold(usual):
    views = coil_views()
    truth = np.linalg.norm(views, axis=0)
    assert error(usual["mean"], views) < 0.3 * error(usual["naive"], views)
    assert 0.81 < coverage(usual["lower"], usual["upper"], truth, truth > 0.1) < 0.92
    assert (usual["verdict"], usual["estimator"]) == (b"trusted", b"grid")
    assert 0.87 < usual["held_back_coverage"] < 0.955
    assert np.median(usual["image"].std(0)[truth > 0.1] / usual["std"][truth > 0.1]) == pytest.approx(1, abs=0.1)


def test_a_matlab_file_of_one_coil_gives_its_phase_and_the_scanners_units(tmp_path, capsys):
    views = 3000 * coil_views(1)
    savemat(tmp_path / "scan.mat", {"kspace": noisy(views, 3000 * NOISE)[0]})
    assert main(f"reconstruct {tmp_path}/scan.mat --accelerate 2 --draws 2 --out {tmp_path}/result.h5".split()) == 0
    found = arrays(tmp_path / "result.h5")
    assert error(found["summary/mean"][0, 0], views) < 0.7 * error(found["reconstruction/naive"][0, 0], views)
    assert error(found["x_true"][0, 0], views) < 2 * 3000 * NOISE and "psnr" in capsys.readouterr().out
    assert np.abs(np.angle(np.exp(1j * (found["summary/phase"][0, 0] - PHASE))))[abs(views[0]) > 900].mean() < 0.06


def flipped(values):
    return values[..., ::-1]


@pytest.mark.parametrize(
    ("change", "of_mask", "undo"),
    [
        (lambda views: views.swapaxes(1, 2), np.transpose, np.transpose),
        (flipped, flipped, flipped),
        (lambda views: np.roll(views, (5, 3), (1, 2)), np.copy, lambda image: np.roll(image, (-5, -3), (0, 1))),
    ],
    ids=["transposed", "flipped", "shifted"],
)
def test_another_pose_gives_the_same_image_to_within_half_its_error(reconstructed, usual, change, of_mask, undo):
    found = reconstructed(to_kspace(change(to_image(noisy(coil_views())))) * of_mask(COLUMNS))
    assert np.sqrt(np.mean((undo(found["mean"]) - usual["mean"]) ** 2)) < 0.5 * error(usual["mean"], coil_views())


@pytest.mark.parametrize("unit", [1e-20, 1e20 * 1j])
def test_other_units_give_the_same_image(reconstructed, usual, unit):
    found = reconstructed(unit * noisy(coil_views()) * COLUMNS)
    # In bfloat16 a change in the last bit can move a single pixel by a fraction of its error.
    difference, own = found["mean"] / abs(unit) - usual["mean"], error(usual["mean"], coil_views())
    assert np.sqrt(np.mean(difference**2)) < 0.02 * own and np.abs(difference).max() < 0.4 * own


@pytest.mark.slow
def test_more_steps_do_not_make_it_worse(reconstructed, usual):
    found = reconstructed(noisy(coil_views()) * COLUMNS, "draws = 2\nself_check = false\nsteps = 120")
    assert error(found["mean"], coil_views()) < 1.01 * error(usual["mean"], coil_views())


def test_a_head_that_wraps_round_is_unfolded_with_no_flag(reconstructed):
    views = np.zeros((8, 72, 46), complex)
    np.add.at(views, (..., (np.arange(63) - 8) % 46), coil_views(8))
    found = reconstructed(noisy(views) * ((np.arange(46) % 2 == 1) | (abs(np.arange(46) - 23) < 7)))
    truth = np.linalg.norm(views, axis=0)
    after, before = ((found[name] - truth)[truth > 0.1].std() for name in ("mean", "naive"))
    assert after < 0.35 * before


def test_many_coils_with_correlated_noise_and_partial_fourier_keep_the_scanners_shading(reconstructed):
    views = coil_views(20) * np.linspace(0.5, 1.5, 20)[:, None, None]
    noise = np.tensordot(np.eye(20) + 0.8 * np.eye(20, k=1), noisy(0 * views, 0.03), 1)
    found = reconstructed((to_kspace(views) + noise) * COLUMNS * (np.arange(72) > 20)[:, None])
    truth = np.linalg.norm(views, axis=0)
    ratios = (found["mean"] / truth.clip(min=0.1))[truth > 0.7]
    assert np.median(ratios) == pytest.approx(1, abs=0.04)


def spiked(kspace):
    kspace[:, 12, 46] += 0.1 * np.abs(kspace).max()
    return kspace


def moved(kspace):
    return np.where(np.arange(63) % 9 < 3, to_kspace(np.roll(to_image(kspace), 3, 1)), kspace)


@pytest.mark.parametrize(
    ("spoil", "flags"),
    [(spiked, "--no-correct"), (moved, ""), (lambda kspace: kspace + noisy(0 * kspace, 0.03), "--noise-std 0.008")],
    ids=["spike", "motion", "understated noise"],
)
def test_a_spoilt_scan_is_not_trusted(reconstructed, spoil, flags):
    found = reconstructed(spoil(noisy(coil_views())) * COLUMNS, "draws = 2", flags)
    assert found["verdict"] != b"trusted" and (b"spike" in found["reasons"]) == (spoil is spiked)


def test_a_scan_with_no_centre_to_find_its_maps_from_is_not_trusted(reconstructed):
    found = reconstructed(noisy(coil_views()) * ((np.arange(63) % 3 == 1) | (abs(np.arange(63) - 31) < 2)))
    assert found["verdict"] != b"trusted" and b"coil maps" in found["reasons"]


@pytest.mark.parametrize(("settings", "flags"), [("draws = 2", "--no-self-check"), ("", "--method projection")])
def test_a_result_that_was_not_checked_is_not_trusted(reconstructed, settings, flags):
    smooth = np.exp(-4 * (ROWS**2 + ACROSS**2)) * ring_of_coils(4, SIDES)
    found = reconstructed(noisy(smooth, 0.05), settings, flags)
    assert found["verdict"] == b"check" and b"held back" in found["reasons"]
