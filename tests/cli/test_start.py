"""What a command imports, which is what decides how soon it answers. Each runs in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from helpers import arrays, assert_same_arrays, rewrite

import injflow
from injflow.cli.prefect_settings import may_name_a_server
from injflow.io.storage.prior import BUILTIN
from injflow.jobs.demo import make_raw_scan

V1 = Path(__file__).parents[1] / "formats" / "v1"
HEAVY = {"torch", "deepinv", "prefect", "distributed", "matplotlib", "pydicom", "nibabel", "scipy.special"}
SCRIPT = """
import json, sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
from injflow.cli import main
statuses = [main(line.split()) for line in sys.argv[2:]]
print(json.dumps([statuses, [name for name, module in sys.modules.items() if module]]))
"""


def started(*lines, absent=""):
    """The commands' statuses, the modules that they imported, and their errors. `absent` ones cannot be imported."""
    done = subprocess.run([sys.executable, "-c", SCRIPT, absent, *lines], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    statuses, modules = json.loads(done.stdout.splitlines()[-1])
    return statuses, set(modules), done.stderr


@pytest.fixture
def raw(workspace):
    make_raw_scan(Path("raw.npy"), 32)


def test_python_reconstructs_a_file_without_deepinv(raw):
    program = "import sys, injflow; injflow.reconstruct('raw.npy', draws=2, steps=2); print('deepinv' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_the_command_reconstructs_without_sympy(raw):
    """Some of torch's and Pyro's distributions import it, which takes a third of a second."""
    statuses, modules, errors = started("reconstruct raw.npy --draws 2 --out result.h5")
    assert statuses == [0] and "pyro" in modules and "sympy" not in modules, errors


def test_inspect_needs_no_heavy_library(raw):
    injflow.save_guide(injflow.load_guide(V1 / "guide.h5"), "guide.h5")
    own = [V1 / f"{kind}.h5" for kind in ("measurement", "result", "calibration", "checkpoint")]
    scipy.io.savemat("raw.mat", {"kspace": np.load("raw.npy")})
    files = [*own, BUILTIN, "prior.h5", "guide.h5", "images.npy", "raw.npy", "raw.mat --axes coil,row,column"]
    statuses, modules, errors = started(*(f"inspect {file}" for file in files))
    assert statuses == [0] * len(files), errors
    assert not modules & HEAVY


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [("codes", lambda codes: codes[:, :-1], "the architecture needs"), ("codes", lambda codes: codes * np.nan, "NaN")],
)
def test_inspect_still_finds_weights_that_do_not_fit(run, name, change, cause):
    rewrite("prior.h5", f"weights/{name}", change)
    assert cause in run("inspect prior.h5", status=2).err


def test_a_mistake_is_told_with_no_heavy_library(raw):
    lines = [
        *(f"reconstruct {given} --out x.h5" for given in ("missing.h5", "raw.npy --axes row,coil", "prior.h5")),
        *(
            f"reconstruct scan.h5 --out x.h5 {flags}"
            for flags in (
                "--what",
                "--level 2",
                "--chunk 0",
                "--workers 0",
                "--device gpu",
                "--size 8",
                "--prior no.h5",
            )
        ),
        "reconstruct scan.h5 --out x.h5 --method naive --guide prior.h5",
        "import missing.npy --out x.h5",
        "simulate images.npy --operator mri --angles 3 --out x.h5",
        "train missing.npy --out x.h5",
        "adapt missing.npy --like scan.h5 --out x.h5",
        "calibrate images.npy --like missing.h5 --out x.h5",
        "evaluate prior.h5 missing.npy",
        "export missing.h5 --out x.png",
        "export scan.h5 --out x.gif",
        "compare missing.h5",
        "fit missing.h5 --out x.h5",
        "region missing.h5 images.npy",
        "inspect missing.h5",
    ]
    statuses, modules, _ = started(*lines)
    assert statuses == [2] * len(lines) and not modules & HEAVY


def test_the_flows_are_defined_with_no_heavy_library_but_prefect():
    """The service starts a process for the inbox every minute, and most find nothing to do."""
    code = "import sys, injflow.pipelines.scheduled; print(*sys.modules)"
    assert set(subprocess.check_output([sys.executable, "-c", code], text=True).split()) & HEAVY == {"prefect"}


def test_cartesian_mri_needs_neither_prefect_nor_what_other_scans_do(run, raw):
    flags = " --draws 4 --device cpu --out "
    run("import raw.npy --accelerate 2 --out imported.h5")
    run("simulate unseen.npy --operator mri --coils 2 --count 1 --out simulated.h5")
    lines = [
        "reconstruct raw.npy --accelerate 2" + flags + "direct.h5",
        "reconstruct imported.h5" + flags + "later.h5",
        "reconstruct simulated.h5" + flags + "third.h5",
        "reconstruct imported.h5 --track" + flags + "x.h5",
        "reconstruct imported.h5 --workers 2" + flags + "x.h5",
    ]
    statuses, modules, errors = started(*lines, absent="prefect prefect_dask dask distributed")
    assert statuses == [0, 0, 0, 2, 2], errors
    assert "Prefect is not installed" in errors and "Dask, which is not installed" in errors
    others = {"deepinv", "torchvision", "matplotlib", "pydicom", "nibabel", "tifffile", "PIL", "finufft", "ismrmrd"}
    fixed_size = {"injflow.inference.fixed_size", "injflow.training"}
    assert not modules & (others | fixed_size)
    assert arrays("direct.h5")["summary/std"].any()
    assert_same_arrays("direct.h5", "later.h5")


@pytest.mark.parametrize(
    ("files", "variables", "named"),
    [
        ({".env": "OTHER=1", "pyproject.toml": '[project]\ndependencies = ["prefect>=3"]'}, {}, False),
        ({}, {"PREFECT_API_URL": "URL"}, True),
        ({".env": "export PREFECT_API_URL=URL"}, {}, True),
        ({"prefect.toml": '[api]\nurl = "URL"'}, {}, True),
        ({"pyproject.toml": '[tool.prefect]\napi.url = "URL"'}, {}, True),
        ({"profiles.toml": 'active = "a"\n[profiles.a]\nPREFECT_API_URL = "URL"'}, {}, True),
        (
            {"own.toml": 'active = "a"\n[profiles.a]\nPREFECT_API_URL = "URL"'},
            {"PREFECT_PROFILES_PATH": "own.toml"},
            True,
        ),
    ],
)
def test_prefect_is_asked_wherever_it_would_find_a_server(tmp_path, monkeypatch, files, variables, named):
    """Only Prefect's settings are read: nothing connects to the address."""
    address = "http://127.0.0.1:1/api"
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("PREFECT_API", "PREFECT_TEST", "PREFECT_PROFILE"))]:
        monkeypatch.delenv(name)
    for name, value in ({"PREFECT_HOME": str(tmp_path)} | variables).items():
        monkeypatch.setenv(name, value.replace("URL", address))
    for name, text in files.items():
        Path(name).write_text(text.replace('"URL"', f'"{address}"').replace("=URL", f"={address}"))
    ask = "from injflow.pipelines.launch import server_configured; print(server_configured())"
    assert subprocess.check_output([sys.executable, "-c", ask], text=True).strip() == str(named)
    assert may_name_a_server() == named


def test_the_program_ends_with_its_output_its_status_and_the_exit_handlers_run(workspace):
    script = (
        "import atexit, injflow.cli as cli\n"
        "cli.main = lambda: (atexit.register(print, 'handler'), print('output'), 3)[2]\n"
        "cli.run()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "output\nhandler\n")
