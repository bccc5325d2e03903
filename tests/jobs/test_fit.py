"""`fit` and `interval`, against SciPy's least squares and posteriors that are known."""

import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
import torch
from mri_files import AXIAL, lines_of, noise, spectrum, views, write_ismrmrd
from scanning import folder  # noqa: F401
from scipy import optimize, stats

import injflow
from injflow.cli import main
from injflow.core.scan_info import ScanInfo
from injflow.evaluation.decay import decay_map, fit_decay
from injflow.io.storage.result import write_result

pytestmark = pytest.mark.usefixtures("folder")
TIMES = np.array([10.0, 20, 35, 60])
T2 = np.pad(np.linspace(30, 90, 64).reshape(8, 8), 2)
"""It is 0 in the air."""
BODY = T2 > 0
STD = 0.005


@pytest.fixture
def ask(capsys):
    def ask(line, status=0):
        """The command's JSON, and its warnings."""
        capsys.readouterr()
        assert main([*line.split(), "--json"]) == status
        out, err = capsys.readouterr()
        return json.loads(out), err

    return ask


def decays(t2=T2):
    return (t2 > 0) * np.exp(-TIMES[:, None, None] / np.where(t2 > 0, t2, 1))


def save(images=None, draws=16, axis="echo", timed=True, **others):
    """echoes.h5, of slices that lie 5 mm apart. `images` is (slice, echo, H, W), and is also the truth."""
    images = decays()[None] if images is None else images
    places = [(place, echo) for echo in range(images.shape[1]) for place in range(len(images))]
    mean, count = np.array([images[place] for place in places], np.float32)[:, None], len(places)
    chunk = dict.fromkeys(("mean", "projection", "naive", "lower", "upper", "x_true"), mean)
    chunk |= {"std": 0 * mean + STD * bool(draws), "misfit": np.ones(count), "converged": np.ones(count, bool)}
    if draws:
        half = np.random.default_rng(0).normal(0, STD, (count, draws // 2, *mean.shape[1:]))
        chunk["draws"] = mean[:, None] + np.concatenate([half, -half], 1)
    infos = (
        ScanInfo(modality="MR", index={"slice": place, axis: echo}, echo_time_ms=TIMES[echo] if timed else None)
        for place, echo in places
    )
    chunk["scan_info"] = np.array([info.as_json() for info in infos])
    chunk["affine"] = np.array(
        [np.diag([2.0, 2, 5, 1]) + 5 * place * np.eye(4, k=1) * [0, 0, 0, 1] for place, _ in places]
    )
    write_result(Path("echoes.h5"), [chunk | others], count, 0.9, {}, {"inputs": {"measurements": {"name": "s.dat"}}})


@pytest.mark.parametrize("times", [TIMES, np.array([3.0, 1.2]), np.array([0, 1, 2, 50, 200.0]), np.arange(1, 33.0)])
@pytest.mark.parametrize("unit", [1e-25, 1e20])
def test_the_fit_is_least_squares_at_any_times_and_in_any_unit(times, unit):
    rng, t = np.random.default_rng(0), times - times.min()
    rates = np.geomspace(0.02 / np.ptp(t), 2 / np.sort(t)[1], 25)
    echoes = np.exp(-np.outer(t, rates)) + rng.normal(0, 0.02, (len(t), 25))
    found, residuals = fit_decay((unit * echoes).astype(np.float32), times)
    for y, start, rate, residual in zip(echoes.T, rates, found, residuals.T / unit, strict=True):
        best = optimize.least_squares(lambda p, y=y: y - p[0] * np.exp(-p[1] * t), [1, start], xtol=1e-12, ftol=1e-12)
        assert rate == pytest.approx(best.x[1], rel=2e-3, abs=1e-4 / np.ptp(t))
        np.testing.assert_allclose(residual, best.fun, atol=3e-4)


@pytest.mark.parametrize("count", [4, 64])
def test_a_pixels_interval_holds_at_its_level_however_few_the_draws(count):
    """With a flat prior, the posterior is the measured echoes with their own noise."""
    rng, pixels = np.random.default_rng(0), 4000
    mean = np.exp(-TIMES[:, None] / 60) + rng.normal(0, 0.04, (4, pixels))
    half = rng.normal(0, 0.04, (4, count // 2, pixels))
    found = decay_map(mean, mean[:, None] + np.concatenate([half, -half], 1), np.ones(pixels, bool), TIMES, 0.9)
    assert np.mean(found.lower > 60) == pytest.approx(0.05, abs=0.02)
    assert np.mean(found.upper < 60) == pytest.approx(0.05, abs=0.02)
    assert np.median(found.mean) == pytest.approx(60, rel=0.01)
    assert found.misfitted.mean() < 0.05


def test_each_slice_gets_a_map_that_the_other_commands_take(ask):
    save(np.stack([decays(), decays(2 * T2)]))
    facts, warnings = ask("fit echoes.h5 --model decay --out t2.h5")
    assert (facts["trusted"], facts["pixels_with_signal"], facts["times"]) == (2, 128, list(TIMES))
    assert "warning" not in warnings
    found = injflow.load_result("t2.h5")
    for maps in (found.mean, found.naive, found.truth):
        np.testing.assert_allclose(maps[:, 0], [T2, 2 * T2], rtol=1e-3)
    assert found.draws.shape == (2, 16, 1, 12, 12)
    np.testing.assert_allclose(found.draws.std(1, correction=0), found.std, rtol=0.05)
    facts = ask("inspect t2.h5")[0]
    assert facts["unit"] == "ms" and facts["provenance"]["inputs"]["result"]["name"] == "echoes.h5"
    assert facts["provenance"]["source"] == injflow.load_result("echoes.h5").provenance
    np.save("mask.npy", BODY)
    region = ask("region t2.h5 mask.npy --images 1")[0][0]
    assert region["lower"] < 120 < region["upper"] < 122 and region["unit"] == "ms"
    ask("export t2.h5 --out t2.nii")
    volume = nibabel.load("t2.nii")
    assert volume.shape == (12, 12, 2, 4) and volume.header.get_zooms()[:3] == (2, 2, 5)
    ask("export t2.h5 --format dicom --out series")
    image = pydicom.dcmread("series/mean_0001.dcm")
    assert (
        not image.EchoTime and image.RealWorldValueMappingSequence[0].MeasurementUnitsCodeSequence[0].CodeValue == "ms"
    )
    assert "holds no echoes" in ask("fit t2.h5 --times 1 2 --out again.h5", 2)[0]["error"]


def test_a_region_and_a_figure_leave_out_what_is_not_tissue():
    save(decays(np.where(T2 > 87, 1e4, T2))[None])
    found, upper_half = injflow.fit("echoes.h5"), np.indices(T2.shape)[0] < 6
    region, air = found.region(upper_half), found.region(~BODY)
    assert (region.pixels, air.pixels, air.lower) == (32, 0, None) and np.isnan(air.mean) and "no signal" in air.note
    assert region.mean == pytest.approx(T2[upper_half & BODY].mean(), rel=1e-3)
    assert found.plot(panels=["mean"]).axes[0].images[0].get_clim() == pytest.approx((0, 4 * 60), rel=1e-3)


def test_air_has_no_value_and_a_steady_pixel_has_only_a_lower_bound(ask):
    images = decays()
    images[:, 5, 5], images[:, 6, 6], images[:, 0, 0] = 1, [0.5, 0.6, 0.7, 0.9], 2 * STD
    save(images[None])
    facts = ask("fit echoes.h5 --out t2.h5")[0]
    assert (facts["trusted"], facts["longest"], facts["share_not_decaying"]) == (1, 1000, round(2 / 64, 3))
    found = injflow.load_result("t2.h5")
    mean, lower, upper = (values[0, 0].numpy() for values in (found.mean, found.lower, found.upper))
    assert not mean[~BODY].any() and not lower[~BODY].any() and (upper[~BODY] == 1000).all()
    np.testing.assert_allclose([mean[5, 5], upper[5, 5], lower[5, 5], mean[6, 6]], 1000)
    assert found.draws.isfinite().all() and found.draws.max() <= 1000.001


@pytest.mark.parametrize(
    ("images", "others", "verdict", "phrase"),
    [
        (decays()[::-1], {}, "check", "hardly falls in 100%"),
        (decays() * np.array([1, 0.5, 1, 0.5])[:, None, None], {}, "check", "not one exponential in 100%"),
        (0 * decays(), {}, "check", "No pixel"),
        (np.where(T2 == 30, np.nan, decays()), {}, "do not use", "not finite"),
        (decays(), {"misfit": np.array([1, 2, 1, 1])}, "check", "1 of its 4 echoes is not trusted. Echo 1: It misses"),
        (decays(), {"misfit": np.array([2, 1, 9, 1])}, "do not use", "Echo 2: It misses the measurements by 9"),
    ],
)
def test_a_map_is_no_better_than_its_echoes_or_its_model(ask, images, others, verdict, phrase):
    save(images[None], **others)
    assert phrase in ask("fit echoes.h5 --out t2.h5")[1]
    found = injflow.load_result("t2.h5")
    assert found.verdict == (verdict,) and phrase in found.reasons[0] and found.mean.isfinite().all()


def test_the_flags_choose_the_times_their_unit_and_the_echoes(ask):
    images = decays()
    images[0] *= 0.7
    save(images[None], misfit=np.array([9, 1, 1, 1]))
    facts, warnings = ask("fit echoes.h5 --times 0.02,0.04 0.07 0.12 --unit s --echoes 1: --out t2.h5")
    found = injflow.load_result("t2.h5")
    np.testing.assert_allclose(found.mean[0, 0], T2 / 500, rtol=1e-3)
    assert (found.unit, facts["trusted"]) == ("s", 1) and "replaces the header's 0.02, 0.035, 0.06 s" in warnings
    assert "--unit s" in ask("fit echoes.h5 --times 0.01 0.02 0.035 0.06 --out t2.h5")[1]


def test_a_point_estimate_with_a_gain_for_each_frame_gives_a_point_estimate(ask):
    gain = np.array([1, 2, 3, 4.0])
    save(decays()[None] / gain[:, None, None], draws=0, axis="frame", timed=False, gain=gain)
    assert "'frame' is taken" in ask("fit echoes.h5 --times 10 20 35 60 --out t2.h5")[1]
    found = injflow.load_result("t2.h5")
    np.testing.assert_allclose(found.mean[0, 0], T2, rtol=1e-3)
    assert found.draws is None and found.gain is None and not found.std.any()


@pytest.mark.parametrize(
    ("saved", "flags", "phrase"),
    [
        ({"timed": False}, "", "states no echo times"),
        ({}, "--times 10 20 30", "4 echoes, but --times gives 3"),
        ({}, "--times 10 10 10 10", "only one time"),
        ({}, "--times 10 20 nan 40", "finite"),
        ({}, "--times 10 20 -30 40", "greater than"),
        ({}, "--echoes 2", "only one time"),
        ({}, "--echoes 2-4", "from 0 to 3"),
        ({"axis": "frame"}, "", "4 along 'frame'"),
        ({"images": decays()[:, None]}, "--times 10 20 30 40", "different places"),
    ],
)
def test_what_cannot_be_fitted_is_refused_and_nothing_is_lost(ask, saved, flags, phrase):
    save(**saved)
    Path("t2.h5").write_text("earlier")
    assert phrase in ask(f"fit echoes.h5 {flags} --out t2.h5", 2)[0]["error"]
    assert Path("t2.h5").read_text() == "earlier"


def test_the_map_replaces_no_input_and_is_as_private_as_it(ask):
    save()
    Path("echoes.h5").chmod(0o600)
    ask("fit echoes.h5 --out echoes.h5", 2)
    ask("fit echoes.h5 --out t2.h5")
    injflow.save_result(injflow.fit(injflow.load_result("echoes.h5")), "python.h5")
    assert [Path(name).stat().st_mode & 0o777 for name in ("t2.h5", "python.h5")] == [0o600] * 2


@pytest.mark.slow
def test_memory_does_not_grow_with_the_slices(ask):
    peaks = []
    for count in (1, 2, 10):
        save(np.stack([np.kron(decays(), np.ones((5, 5)))] * count))
        tracemalloc.start()
        ask("fit echoes.h5 --out t2.h5")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.15 * peaks[1]


def test_python_gives_the_commands_map_also_across_bands(ask):
    large = np.kron(T2, np.ones((12, 11)))
    save(decays(large)[None], draws=4, timed=False)
    ask("fit echoes.h5 --times 10 20 35 60 --out t2.h5")
    found, stored = (
        injflow.fit(injflow.load_result("echoes.h5"), times=torch.tensor(TIMES)),
        injflow.load_result("t2.h5"),
    )
    np.testing.assert_allclose(found.mean[0, 0], large, rtol=1e-3)
    assert all(torch.equal(values, stored.tensors()[name]) for name, values in found.tensors().items())
    with pytest.raises(injflow.InputError, match=r"^the result: its scan states no echo times"):
        injflow.fit(injflow.load_result("echoes.h5"))


def test_any_function_gets_the_quantiles_of_its_posterior():
    """The ratio of two normal pixels, and a count, which is binomial."""
    save(np.ones((1, 2, 4, 4)), draws=4000)
    result = injflow.load_result("echoes.h5")
    before = result.draws.clone()
    ratio = injflow.interval(result, lambda x: x[0, 0].div_(x[1, 0]), level=0.8)
    assert ratio.draws.shape == (4000, 4, 4) and torch.equal(result.draws, before)
    np.testing.assert_allclose(ratio.upper - 1, stats.norm.ppf(0.9) * STD * 2**0.5, rtol=0.08)
    area = injflow.interval("echoes.h5", lambda x: int((x > 1).sum()))
    assert (area.lower, area.upper) == stats.binom.interval(0.9, 32, 0.5)
    assert (area.level, area.verdict, float(area.mean)) == (0.9, "trusted", 16)


def test_an_interval_states_the_level_that_its_draws_reach():
    save(draws=0)
    point, samples = injflow.load_result("echoes.h5"), torch.randn(4, 10, 1, 12, 12).exp()
    found = injflow.interval(replace(point, draws=samples[:, 1:]), lambda x: x)
    assert found.level == 0.8
    assert ((found.lower < samples[:, 0]) & (samples[:, 0] < found.upper)).float().mean() == pytest.approx(
        0.8, abs=0.04
    )
    for result, function, phrase in [
        (point, torch.sum, "draws"),
        (replace(point, draws=samples), lambda x: x[x > 1], "one shape"),
        (replace(point, draws=samples), torch.fft.fft2, "complex"),
        (replace(point, draws=samples), lambda x: None, "NoneType"),
    ]:
        with pytest.raises(injflow.InputError, match=phrase):
            injflow.interval(result, function)


@pytest.mark.slow
def test_a_raw_scan_gives_its_t2_by_the_headers_times(ask):
    coils, times = views((32, 32), 2), (10, 30, 50)
    records = [
        line
        for echo, time in enumerate(times)
        for line in lines_of(
            spectrum(coils * np.exp(-time / 50), (1, 2)) + 2e-3 * noise(2, 32, 32, seed=echo),
            {"contrast": echo},
            **AXIAL,
        )
    ]
    header = f"<sequenceParameters>{''.join(f'<TE>{time}</TE>' for time in times)}</sequenceParameters>"
    write_ismrmrd(records, (32, 32), centre=16, after=header)
    np.save("mask.npy", (np.arange(32) % 2 == 0) | (abs(np.arange(32) - 16) < 6))
    ask("reconstruct scan.h5 --mask mask.npy --draws 16 --out echoes.h5")
    ask("fit echoes.h5 --model decay --out t2.h5")
    np.save("middle.npy", np.pad(np.ones((6, 6)), 13))
    region = ask("region t2.h5 middle.npy")[0][0]
    # The truth is the full scan's fit, whose own noise takes it a 90% interval's reach from 50.
    assert 49.5 < region["lower"] < region["truth"] < region["upper"] < 50.5
    with h5py.File("t2.h5") as found, h5py.File("echoes.h5") as echoes:
        np.testing.assert_array_equal(found["affine"][0], echoes["affine"][0])
