import copy
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from helpers import QUICK, RECONSTRUCT, arrays, coverage, measure, rewrite, set_attribute

import injflow
from injflow.core.settings import CalibrateSettings
from injflow.evaluation.calibrate import choose
from injflow.evaluation.risk import WIDTHS, Misses, certified_width
from injflow.inference.fixed_size.linear import draws
from injflow.phantoms import phantoms

CALIBRATE = "calibrate held_out.npy --prior prior.h5 --like scan.h5 --config quick.toml --out "


def test_the_certified_width_is_the_least_that_brute_force_accepts():
    rng = np.random.default_rng(0)
    errors = [np.abs(rng.normal(0, rng.uniform(0.5, 2), rng.integers(20, 200))) for _ in range(30)]
    misses = Misses.of_none(30)
    for unit, each in enumerate(errors):
        for part in np.array_split(each, 2):
            misses.add(unit, part)
    accepted = [width for width in WIDTHS if (sum((each > width).mean() for each in errors) + 1) / 31 <= 0.1]
    assert certified_width(misses, 0.9) == accepted[0]


@pytest.mark.parametrize(("subjects", "word", "units"), [(60, "subjects", 60), (10, "images", 100)])
def test_subjects_are_the_units_where_there_are_enough(subjects, word, units):
    owners = np.arange(600) % subjects
    rows, found, found_word = choose(600, owners, CalibrateSettings(count=100))
    assert (found_word, len(set(found)), len(set(rows))) == (word, units, 100)
    assert np.ptp(np.bincount(owners[rows])) <= 1


def test_calibration_repairs_a_posterior_that_is_too_narrow(prior, monkeypatch):
    honest = draws.around_manifold

    def too_narrow(*given):
        each = honest(*given)
        ones = torch.ones(len(each.mean))
        return each.moved_towards(each.mean, ones, 0.3 * ones)

    monkeypatch.setattr(draws, "around_manifold", too_narrow)
    held_out, truth = (torch.from_numpy(phantoms(count, 16, seed))[:, None] / 255 for count, seed in ((80, 3), (32, 4)))
    y, physics, sigma = measure(truth, "mri")
    given = {"noise_std": sigma, "rounds": 1, **QUICK}
    calibration = injflow.calibrate(held_out, physics, prior, **given)

    before, after = (injflow.reconstruct(y, physics, prior, calibration=each, **given) for each in (None, calibration))
    narrow, repaired = (coverage(each.lower, each.upper, truth, truth > 0.05) for each in (before, after))
    assert narrow < 0.55 and 0.88 < repaired < 0.945
    assert calibration.report["coverage_before"]["object"] == pytest.approx(narrow, abs=0.06)
    assert (before.calibrated, after.calibrated) == (False, True)
    assert torch.equal(before.mean, after.mean) and torch.equal(before.draws, after.draws)


@pytest.fixture(scope="module")
def saved():
    return {}


@pytest.fixture
def calibrated(run, saved):
    np.save("held_out.npy", phantoms(14, 16, seed=3))
    if not saved:
        saved["outcome"] = run(CALIBRATE + "cal.h5")
        saved["files"] = {name: Path(name).read_bytes() for name in ("cal.h5", "cal.png")}
    for name, content in saved["files"].items():
        Path(name).write_bytes(content)
    return saved["outcome"]


def test_the_command_reports_draws_and_marks_its_results(run, calibrated):
    assert all(text in calibrated.out for text in ("coverage_before", "coverage_after", "assumed independent"))
    assert "training images" not in calibrated.err and Path("cal.png").read_bytes().startswith(b"\x89PNG")
    for name, flag in (("plain.h5", ""), ("result.h5", " --calibration cal.h5")):
        run(RECONSTRUCT + name + flag)
        with h5py.File(name) as file:
            assert file["summary"].attrs["calibrated"] == bool(flag)
    factor = json.loads(run("inspect cal.h5 --json").out)["report"]["factor"]
    np.testing.assert_allclose(
        arrays("result.h5")["summary/std"], factor * arrays("plain.h5")["summary/std"], rtol=1e-3
    )


def test_a_calibration_for_something_else_is_refused(run, calibrated, prior):
    other = copy.deepcopy(prior)
    other.residual.widening.mul_(2)
    injflow.save_prior(other, "other.h5")
    for name, flags in (("mri", "mri"), ("redrawn", "matrix --seed 1"), ("noisy", "matrix --noise-std 0.09")):
        run(f"simulate unseen.npy --operator {flags} --out {name}.h5")
    for line, cause in {
        "scan.h5 --prior other.h5": "another prior",
        "scan.h5 --prior prior.h5 --level 0.8": "level 0.9, not 0.8",
        "scan.h5 --prior prior.h5 --method range": "method full, not range",
        "scan.h5 --prior prior.h5 --draws 2": "draws = 8, not 2",
        "mri.h5 --prior prior.h5": "kind: matrix there, mri here",
        "redrawn.h5 --prior prior.h5": "another operator (matrix",
        "noisy.h5 --prior prior.h5": "3 times the highest",
    }.items():
        error = run(f"reconstruct {line} --config quick.toml --calibration cal.h5 --out result.h5", status=2).err
        assert "cal.h5" in error and cause in error and not Path("result.h5").exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: set_attribute("cal.h5", "/", "factor", np.nan), "factor"),
        (lambda: set_attribute("cal.h5", "/", "factor", -1), "factor"),
        (lambda: set_attribute("cal.h5", "/", "region_factor", 0), "region_factor"),
        (lambda: set_attribute("cal.h5", "/", "level", 90), "level"),
        (lambda: set_attribute("cal.h5", "/", "report", "[]"), "report"),
        (lambda: set_attribute("cal.h5", "/", "format_version", 3), "version"),
        (lambda: set_attribute("cal.h5", "protocol", "least_noise", -1), "noise"),
        (lambda: rewrite("cal.h5", "protocol/signatures", None), "missing"),
        (lambda: rewrite("cal.h5", "protocol/signatures", lambda values: values * np.nan), "NaN"),
        (lambda: rewrite("cal.h5", "protocol/signatures", lambda values: values[:, :3]), "1×3"),
    ],
)
def test_a_malformed_calibration_names_its_fault(run, calibrated, damage, cause):
    damage()
    error = run(RECONSTRUCT + "result.h5 --calibration cal.h5", status=2).err
    assert "cal.h5" in error and cause in error


def test_a_set_too_small_for_the_level_is_refused(run):
    np.save("held_out.npy", phantoms(19, 16, seed=3))
    error = run(CALIBRATE + "cal.h5 --level 0.95", status=2).err
    assert "held_out.npy" in error and "needs 20" in error


def test_a_prior_that_keeps_its_codes_recognises_its_training_images_in_any_file(run, images):
    Path("train.toml").write_text("keep_training_codes = true\n" + Path("train.toml").read_text())
    run("train images.npy --config train.toml --out prior.h5")
    np.savez("held_out.npz", images=images[5:11] / np.float32(255))
    assert "own training images" in run(CALIBRATE.replace(".npy", ".npz") + "cal.h5 --level 0.5").err
