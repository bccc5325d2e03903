import gc
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

# The tests must never reach the server, or the records, of whoever runs them.
for name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[name]
_PREFECT_HOME = tempfile.TemporaryDirectory(prefix="injflow-prefect-")
os.environ["PREFECT_HOME"] = _PREFECT_HOME.name

import injflow  # noqa: E402
import injflow.pipelines  # noqa: E402
from injflow.cli import main  # noqa: E402
from injflow.phantoms import phantoms  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# The tensors are tiny, and a second thread only waits for the core that the Prefect server is using.
torch.set_num_threads(1)


# Folders and files whose tests train, start processes or are costly. A single test takes `@pytest.mark.slow`.
# The default path, in test_raw_scans.py and test_grid_posterior.py, belongs in the quick tier.
SLOW = (
    "cli/test_batches.py",
    "cli/test_commands.py",
    "cli/test_devices.py",
    "cli/test_start.py",
    "dashboard/",
    "evaluation/test_calibration.py",
    "inference/test_doubt.py",
    "inference/test_guide.py",
    "inference/test_reconstruction.py",
    "inference/test_unrolled.py",
    "io/test_limits.py",
    "jobs/test_chunks.py",
    "physics/test_fourier_projector.py",
    "pipelines/",
    "research/",
    "service/",
    "training/",
    "test_notebook.py",
    "test_packaging.py",
)


def pytest_itemcollected(item):
    if item.path.relative_to(Path(__file__).parent).as_posix().startswith(SLOW):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Spare the garbage collector the objects that importing torch and Prefect made."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def images():
    return phantoms(600, 16, seed=0)


@pytest.fixture(scope="session")
def unseen():
    return torch.from_numpy(phantoms(12, 16, seed=1))[:, None] / 255


@pytest.fixture(scope="session")
def _trained(tmp_path_factory, worker_id):
    """Train a prior, unless another worker of this run has done so."""
    folder = tmp_path_factory.getbasetemp()

    def trained(name, images, **steps):
        path = (folder if worker_id == "master" else folder.parent) / name
        if not path.exists():
            injflow.save_prior(injflow.train(images, latent_dim=12, steps=steps, device="cpu"), path)
        return injflow.load_prior(path)

    return trained


@pytest.fixture(scope="session")
def prior(_trained, images):
    return _trained("prior.h5", images, manifold=100, density=100, residual=300)


@pytest.fixture(scope="session")
def large_prior(_trained):
    """Just large enough for a refiner, and not a multiple of its stride."""
    return _trained("large_prior.h5", phantoms(300, 46, seed=0), manifold=0, density=40, residual=100, refiner=25)


@pytest.fixture(scope="session")
def _inputs(tmp_path_factory, images, unseen, prior):
    folder = tmp_path_factory.mktemp("inputs")
    np.save(folder / "images.npy", images[:100])
    np.save(folder / "unseen.npy", unseen[:3])
    injflow.save_prior(prior, folder / "prior.h5")
    (folder / "train.toml").write_text("latent_dim = 4\nsteps = {manifold = 12, density = 12, residual = 12}\n")
    (folder / "quick.toml").write_text(
        "draws = 8\nrounds = 3\nprojection_steps = 5\nsvi_steps = 4\ncsgm_steps = 10\ndpi_steps = 10\n"
    )
    assert main(["simulate", f"{folder}/unseen.npy", "--operator", "matrix", "--out", f"{folder}/scan.h5"]) == 0
    return folder


@pytest.fixture
def workspace(_inputs, tmp_path, monkeypatch):
    """The current folder, holding images.npy, unseen.npy, prior.h5, scan.h5, train.toml and quick.toml."""
    for path in _inputs.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    monkeypatch.chdir(tmp_path)
    return tmp_path


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def run(workspace, capsys):
    """Run a command line in the workspace, and check its exit status."""

    def run(line, status=0):
        capsys.readouterr()
        outcome = Outcome(main(line.split()), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run
