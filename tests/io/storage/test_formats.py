"""Files of every format version must keep opening, with the same meaning. Never regenerate those in formats/."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import arrays, rewrite

import injflow
from injflow.evaluation.scores import psnr, score
from injflow.inference.kept import restored
from injflow.io.storage.checkpoint import read_checkpoint
from injflow.io.storage.describe import describe
from injflow.io.storage.measurement import load_measurements
from injflow.io.storage.result import read_result
from injflow.model.fingerprint import fingerprint

V1 = Path(__file__).parents[2] / "formats" / "v1"


@pytest.mark.parametrize("kind", ["prior", "checkpoint", "measurement", "result", "guide", "calibration"])
def test_each_kind_is_recognised(kind):
    facts = json.loads(json.dumps(describe(V1 / f"{kind}.h5")))
    assert (facts["kind"], facts["format_version"]) == (kind, 1)


def test_a_prior_is_still_the_same_distribution():
    prior, stored = injflow.load_prior(V1 / "prior.h5"), arrays(V1 / "result.h5")
    latent = torch.from_numpy(stored["posterior/latent"]).flatten(0, 2)
    np.testing.assert_allclose(
        prior.flow.log_prob(prior.flow(latent)), stored["posterior/log_prior"].ravel(), atol=1e-3
    )
    images = prior.flow.standardise(torch.from_numpy(stored["x_true"]))
    mean, gaussian = prior.conditional(prior.flow.encode(images))
    np.testing.assert_allclose(gaussian.log_prob(images.flatten(1) - mean), [-0.659, -0.272], atol=0.01)


def test_measurements_still_describe_their_images():
    measured, truth = load_measurements(V1 / "measurement.h5"), arrays(V1 / "measurement.h5")["x_true"]
    clean = measured.operator.physics().A(torch.from_numpy(truth)).numpy()
    assert (measured.y - clean).std() == pytest.approx(float(measured.noise_std), rel=0.3)


def test_a_result_still_has_its_scores():
    result = read_result(V1 / "result.h5")
    assert round(psnr(result.maps["mean"], result.truth), 2) == 23.95
    assert score(result)["psnr"] == pytest.approx(23.95 + 20 * np.log10(result.truth.max()), abs=0.01)


def test_a_result_from_before_verdicts_gets_them_from_its_diagnostics(tmp_path):
    rewrite(path := shutil.copy(V1 / "result.h5", tmp_path), "diagnostics/converged", lambda _: [True, False])
    rewrite(path, "diagnostics/misfit", lambda _: [1.0, 1.0])
    result = read_result(Path(path))
    assert (result.estimator, result.verdict) == (("full", "full"), ("trusted", "do not use"))
    assert [reason[:24] for reason in result.reasons] == ["", "The fit did not converge"] and result.phase is None


def test_a_result_with_its_measurements_still_takes_a_second_look_and_one_without_says_so():
    second, mask = V1.with_name("v2"), np.pad(np.ones((3, 3)), ((3, 6), (4, 5)))
    assert [describe(second / f"{kind}.h5")["format_version"] for kind in ("measurement", "result")] == [2, 2]
    measured, result = load_measurements(second / "measurement.h5"), injflow.load_result(second / "result.h5")
    assert (measured.operator.pixel_length, measured.operator.result_side) == (0.5, 12)
    np.testing.assert_array_equal(restored(result.kept[1]).y[0], measured.y[1])
    found = result.region(mask, image=1, prior=V1.with_name("v4") / "prior.h5")
    assert (found.image_mean, found.recovery) == pytest.approx((0.879, 0.889), rel=0.03)
    assert "keeps no measurements" in injflow.load_result(V1 / "result.h5").region(np.eye(8)).note


def test_a_checkpoint_still_fits_its_prior():
    path = V1 / "checkpoint.h5"
    run = read_checkpoint(path, describe(path)["provenance"]["fingerprint"])
    assert tuple(injflow.load_prior(V1 / "prior.h5").load_state_dict(run.weights, strict=False)) == (["held_out"], [])
    assert (run.phase, run.state.step) == (0, 2)


def test_a_guide_and_its_calibration_still_fit_their_prior_and_give_the_same_result():
    measured, prior = load_measurements(V1 / "measurement.h5"), injflow.load_prior(V1.with_name("v2") / "prior.h5")
    models = {
        "guide": injflow.load_guide(V1 / "guide.h5"),
        "calibration": injflow.load_calibration(V1 / "calibration.h5"),
    }
    y, physics = torch.from_numpy(measured.y), measured.operator.physics()
    result = injflow.reconstruct(y, physics, prior, noise_std=measured.noise_std, device="cpu", **models)
    error = result.mean.numpy() - arrays(V1 / "measurement.h5")["x_true"]
    assert result.calibrated and prior.refiner is not None and len(prior.held_out) == 9
    np.testing.assert_allclose([error.std(), result.std.mean()], [0.05299, 0.0654], rtol=0.01)


def test_a_prior_from_before_held_out_images_still_reconstructs_and_flags():
    measured, prior = load_measurements(V1 / "measurement.h5"), injflow.load_prior(V1 / "prior.h5")
    y, physics = torch.from_numpy(measured.y), measured.operator.physics()
    y = torch.stack([y[0], -5 * y[1]])
    result = injflow.reconstruct(y, physics, prior, noise_std=measured.noise_std, draws=4, device="cpu")
    assert result.out_of_distribution.tolist() == [False, True]


def test_a_prior_of_any_size_still_fits_its_guide_and_calibration_and_gives_the_same_image():
    measured, second = load_measurements(V1 / "measurement.h5"), V1.with_name("v2")
    prior, guide = injflow.load_prior(V1.with_name("v3") / "prior.h5"), injflow.load_guide(second / "guide.h5")
    calibration = injflow.load_calibration(second / "calibration.h5")
    y, physics = torch.from_numpy(measured.y), measured.operator.physics()
    given = {"noise_std": measured.noise_std, "level": 0.8, "device": "cpu", **calibration.settings}
    result = injflow.reconstruct(y, physics, prior, guide=guide, calibration=calibration, **given)
    assert calibration.settings["draws"] == 4 and result.region_factor == pytest.approx(150.372)
    assert float(result.mean.std()) == pytest.approx(0.1433, rel=0.01)


def test_a_prior_from_before_the_flow_gets_the_builtin_one_and_keeps_its_fingerprint_while_its_weights_last(tmp_path):
    prior = injflow.load_prior(V1.with_name("v3") / "prior.h5")
    former = injflow.load_guide(V1.with_name("v2") / "guide.h5").prior
    torch.testing.assert_close(prior.density.state_dict(), injflow.load_prior().density.state_dict())
    injflow.save_prior(prior, tmp_path / "again.h5")
    again = injflow.load_prior(tmp_path / "again.h5")
    assert describe(tmp_path / "again.h5")["format_version"] == 4
    assert fingerprint(prior) == fingerprint(again) == former != fingerprint(again, "range")
    again.gates.heads[0].bias.add_(1)
    assert fingerprint(again) != former


def test_a_guide_for_the_former_builtin_prior_still_works_and_its_plain_calibration_says_to_calibrate_again():
    measured, second = load_measurements(V1 / "measurement.h5"), V1.with_name("v2")
    builtin = injflow.load_prior()
    [former] = builtin.architecture.replaces
    guide, calibration = injflow.load_guide(second / "guide.h5"), injflow.load_calibration(second / "calibration.h5")
    builtin.scale.copy_(guide.adapted.scale)
    scan = torch.from_numpy(measured.y), measured.operator.physics(), builtin
    given = {"noise_std": measured.noise_std, "level": 0.8, "device": "cpu", **calibration.settings}
    with pytest.raises(injflow.InputError, match="another prior"):
        injflow.reconstruct(*scan, guide=guide, **given)
    guide.prior, calibration = former, replace(calibration, prior=former)
    result = injflow.reconstruct(*scan, guide=guide, calibration=calibration, **given)
    assert float(result.mean.std()) == pytest.approx(0.1433, rel=0.01)
    with pytest.raises(injflow.InputError, match="calibrate again"):
        injflow.reconstruct(*scan, calibration=replace(calibration, guide=None), **given)


def test_a_prior_with_a_flow_still_fits_its_guide_and_gives_the_same_image_and_spread():
    measured = load_measurements(V1 / "measurement.h5")
    prior = injflow.load_prior(V1.with_name("v4") / "prior.h5")
    guide, y = injflow.load_guide(V1.with_name("v3") / "guide.h5"), torch.from_numpy(measured.y)
    given = {"noise_std": measured.noise_std, "draws": 4, "device": "cpu"}
    result = injflow.reconstruct(y, measured.operator.physics(), prior, guide=guide, **given)
    assert [float(result.mean.std()), float(result.std.mean())] == pytest.approx([0.1257, 0.0396], rel=0.02)
