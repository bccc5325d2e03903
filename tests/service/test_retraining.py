"""When retraining replaces a prior, and on which images it decides. test_pipelines.py has the whole of it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import arrays

from injflow.core.errors import InputError
from injflow.core.settings import TrainSettings
from injflow.io.readers import ImageSet
from injflow.jobs.adapt import adapt
from injflow.jobs.calibrate import calibrate
from injflow.jobs.train import train
from injflow.service.folder import ServiceFolder
from injflow.service.holdout import Ledger
from injflow.service.remaking import Makers
from injflow.service.retraining import retrain

JOBS = Makers(train, adapt, calibrate)


def training(steps):
    return TrainSettings(latent_dim=4, steps={"manifold": 0, "density": 0, "residual": steps, "refiner": 0})


UNTRAINED, TRAINED = training(0), training(40)


@pytest.fixture
def service(workspace, images):
    folder = ServiceFolder(Path("service"))
    np.save(folder.images / "first.npy", images[:60])
    return folder


def run_retraining(service, settings, makers=JOBS):
    return retrain(service, settings, "cpu", makers, settle=0)


def test_only_a_better_prior_replaces_the_current_one(service, images):
    first = run_retraining(service, TRAINED)
    assert service.current_prior().name == first["candidate"]
    assert run_retraining(service, TRAINED) is None, "the images are the same"

    np.save(service.images / "second.npy", images[60:80])
    second = run_retraining(service, UNTRAINED)
    assert second["candidate_score"] > second["previous_score"]
    assert (second["decision"], second["held_out_images"]) == ("not better", 16)
    assert list(service.priors.rglob("*.h5")) == [service.current_prior()] == [service.priors / first["candidate"]]
    assert run_retraining(service, TRAINED) is None, "those images have had their turn"
    assert json.loads((service.priors / "retraining.json").read_text()) == [first, second]


def interrupt(*arguments, **keywords):
    raise KeyboardInterrupt


def test_a_prior_from_these_images_is_never_judged_on_them(service, images):
    train(service.images, service.priors / "mine.h5", UNTRAINED, "cpu")
    assert run_retraining(service, TRAINED, Makers(interrupt, interrupt, interrupt))["decision"] == "not needed"
    np.save(service.images / "second.npy", images[60:70])
    with pytest.raises(KeyboardInterrupt):
        run_retraining(service, TRAINED, Makers(interrupt, interrupt, interrupt))
    held = arrays(service.priors / ".retraining" / "held-out.h5")["images"]
    np.testing.assert_allclose(held[:, 0], images[60:70] / 255, atol=1e-6)


def test_images_that_are_being_copied_wait(service):
    with (service.images / "first.npy").open("ab") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr("time.sleep", lambda _: (file.write(b"more"), file.flush()))
        assert run_retraining(service, TRAINED, Makers(interrupt, interrupt, interrupt)) is None


def test_the_current_prior_is_the_one_named(service):
    assert service.current_prior() is None
    for name in ("a.h5", "b.h5"):
        shutil.copy("prior.h5", service.priors / name)
    assert service.current_prior().name == "b.h5"
    (service.priors / "current.txt").write_bytes(b"\xef\xbb\xbfa.h5\r\n")
    assert service.current_prior().name == "a.h5"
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
        chosen = Ledger.read(tmp_path / "ledger.npz").hold_out(ImageSet(stack[rows], renumbered))
        held |= set(subjects[rows][chosen])
        trained |= set(subjects[rows][~chosen])
        assert not held & trained and 0.15 < chosen.mean() < 0.25


@pytest.mark.parametrize("largest", range(5))
def test_a_subject_with_most_of_the_images_is_not_held_out(tmp_path, largest):
    subjects = np.concatenate([np.arange(5), np.full(95, largest)])
    stack = np.random.default_rng(0).random((100, 1, 4, 4), np.float32)
    assert Ledger.read(tmp_path / "ledger.npz").hold_out(ImageSet(stack, subjects)).sum() == 4
