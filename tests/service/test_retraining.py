"""When retraining replaces a prior, and on which images it decides. test_pipelines.py has the whole of it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import arrays

import injflow
from injflow.core.errors import InputError
from injflow.core.settings import ReconstructSettings, TrainSettings
from injflow.io.readers import ImageSet
from injflow.io.storage.prior import BUILTIN
from injflow.jobs.adapt import adapt
from injflow.jobs.calibrate import calibrate
from injflow.jobs.train import train
from injflow.service.folder import ServiceFolder
from injflow.service.holdout import Ledger
from injflow.service.remaking import Makers
from injflow.service.retraining import retrain
from injflow.training import comparison


def interrupt(*arguments, **keywords):
    raise KeyboardInterrupt


QUICK = {"draws": 8, "steps": 12, "rounds": 1, "projection_steps": 2, "svi_steps": 2, "self_check": False}
JOBS, NOTHING = Makers(train, adapt, calibrate), Makers(interrupt, interrupt, interrupt)


def training(steps):
    return TrainSettings(latent_dim=4, steps={"manifold": 0, "density": 0, "residual": steps, "refiner": 0})


UNTRAINED = training(0)


def tuning(steps):
    return TrainSettings(minutes=0.1, steps={"manifold": steps, "density": 0, "residual": 0})


@pytest.fixture
def service(workspace, images, monkeypatch):
    monkeypatch.setattr(comparison, "MOST_IMAGES", 6)
    monkeypatch.setattr(comparison, "_SCANS", {"MRI, 1 coil": comparison._SCANS["MRI, 1 coil"]})
    monkeypatch.setattr(comparison, "_SETTINGS", ReconstructSettings(**QUICK))
    folder = ServiceFolder(Path("service"))
    np.save(folder.images / "first.npy", images[:60])
    return folder


def run_retraining(service, settings, makers=JOBS):
    return retrain(service, settings, "cpu", makers, settle=0)


def delivering(path):
    """Jobs whose training gives the prior at `path`."""
    return Makers(lambda images, out, *_, **__: shutil.copy(path, out), interrupt, interrupt)


def weakened_builtin(path):
    prior = injflow.load_prior()
    for weight in prior.gates.parameters():
        weight.mul_(0.5)
    injflow.save_prior(prior, path)
    return path


def test_the_builtin_prior_stays_unless_it_is_beaten(service, images):
    np.save(service.images / "first.npy", images[:12])
    entry = run_retraining(service, tuning(2))
    assert (entry["decision"], entry["previous"], entry["current"]) == ("not better", "builtin", "builtin")
    assert entry["compared_images"] == 5 and abs(entry["gain"]["MRI, 1 coil"]) < 0.2, "it began as the built-in one"
    assert service.current_prior() is None and not list(service.priors.rglob("*.h5"))
    assert run_retraining(service, tuning(2), NOTHING) is None, "those images have had their turn"

    np.save(service.images / "second.npy", images[12:14])
    worse = run_retraining(service, tuning(2), delivering(weakened_builtin("weak.h5")))
    assert "dB worse on MRI" in worse["reason"] and service.current_prior() is None
    assert json.loads((service.priors / "retraining.json").read_text()) == [entry, worse]


def test_a_candidate_starts_from_the_serving_prior_and_replaces_it_if_it_wins(service):
    weak, starts = weakened_builtin(service.priors / "weak.h5"), []

    def improve(images, out, settings, *_, **__):
        starts.append(Path(settings.start))
        shutil.copy(BUILTIN, out)

    entry = run_retraining(service, TrainSettings(), Makers(improve, interrupt, interrupt))
    assert starts == [weak.absolute()] and entry["decision"] == "replaced" and entry["least_gain"] > 0.1
    assert service.current_prior() == service.priors / entry["candidate"] and weak.exists()

    (service.priors / "retraining.json").unlink()
    assert run_retraining(service, TrainSettings(), NOTHING)["decision"] == "replaced", "killed before its record"
    (service.priors / "current.txt").write_text("builtin")
    assert run_retraining(service, TrainSettings(), NOTHING) is None and service.current_prior() is None


def test_a_fixed_size_prior_is_replaced_only_by_a_better_one(service, images):
    injflow.save_prior(injflow.train(images[200:260], **dict(UNTRAINED)), service.priors / "weak.h5")
    first = run_retraining(service, TrainSettings(), delivering("prior.h5"))
    assert service.current_prior().name == first["candidate"]

    np.save(service.images / "second.npy", images[60:80])
    second = run_retraining(service, UNTRAINED)
    assert (second["decision"], second["held_out_images"]) == ("not better", 16)
    assert service.current_prior().name == first["candidate"] and len(list(service.priors.rglob("*.h5"))) == 2


def test_a_fixed_size_candidate_does_not_take_over_scans_that_it_would_refuse(service, run, images):
    weakened_builtin(service.priors / "weak.h5")
    np.save("other.npy", images[:1, :12])
    run("simulate other.npy --operator mri --out other.h5")
    run("reconstruct other.h5 --method naive --out service/results/other.h5")
    entry = run_retraining(service, UNTRAINED, delivering("prior.h5"))
    assert entry["least_gain"] > 0.1 and "other.h5 is 12×16" in entry["reason"] and entry["current"] == "weak.h5"


@pytest.mark.parametrize("rows", [range(2), range(9), [0, 1, 2] * 10], ids=["two", "nine", "copies"])
def test_too_few_images_start_no_training(service, images, rows):
    np.save(service.images / "first.npy", images[list(rows)])
    assert run_retraining(service, TrainSettings(), NOTHING)["decision"] == "too few images"
    np.save(service.images / "first.npy", images[:40])
    with pytest.raises(KeyboardInterrupt):
        run_retraining(service, TrainSettings(), NOTHING)


def test_a_prior_from_these_images_is_never_judged_on_them_and_no_copy_of_them_stays(service, images):
    train(service.images, service.priors / "mine.h5", UNTRAINED, "cpu")
    assert run_retraining(service, UNTRAINED, NOTHING)["decision"] == "not needed"
    np.save(service.images / "second.npy", images[60:70])

    def stop(training, *_, **__):
        np.testing.assert_allclose(arrays(training)["images"][:, 0], images[:60] / 255, atol=1e-6)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_retraining(service, UNTRAINED, Makers(stop, interrupt, interrupt))
    assert list(service.priors.rglob("*.h5")) == [service.priors / "mine.h5"]


def test_images_that_are_being_copied_wait(service):
    with (service.images / "first.npy").open("ab") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr("time.sleep", lambda _: (file.write(b"more"), file.flush()))
        assert run_retraining(service, UNTRAINED, NOTHING) is None


def test_the_current_prior_is_the_one_named(service):
    assert service.current_prior() is None
    for name in ("a.h5", "b.h5"):
        shutil.copy("prior.h5", service.priors / name)
    assert service.current_prior().name == "b.h5"
    (service.priors / "current.txt").write_bytes(b"\xef\xbb\xbfa.h5\r\n")
    assert service.current_prior().name == "a.h5"
    (service.priors / "current.txt").write_text("builtin\n")
    assert service.current_prior() is None
    (service.priors / "current.txt").write_text("a.h5")
    (service.priors / "a.h5").unlink()
    with pytest.raises(InputError, match=r"current\.txt: it names 'a\.h5'"):
        service.current_prior()


def test_no_subject_changes_sides_as_images_come_and_go(tmp_path):
    rng = np.random.default_rng(0)
    stack, subjects = rng.random((400, 1, 4, 4), np.float32), np.arange(400) // 10
    stack[::10] = 0
    trained, held = set(), set()
    for count in (100, 150, 155, 400):
        rows = rng.permutation(count)[5:]
        renumbered = rng.permutation(40)[subjects[rows]]
        chosen = Ledger.read(tmp_path / "ledger.npz").hold_out(ImageSet(stack[rows], renumbered), 5)
        held |= set(subjects[rows][chosen])
        trained |= set(subjects[rows][~chosen])
        assert not held & trained and 0.15 < chosen.mean() < 0.25


@pytest.mark.parametrize("largest", range(5))
def test_a_subject_with_most_of_the_images_is_not_held_out(tmp_path, largest):
    subjects = np.concatenate([np.arange(5), np.full(95, largest)])
    stack = np.random.default_rng(0).random((100, 1, 4, 4), np.float32)
    assert Ledger.read(tmp_path / "ledger.npz").hold_out(ImageSet(stack, subjects), 5).sum() == 4
