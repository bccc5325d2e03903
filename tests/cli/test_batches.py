"""From raw scans to results in one step, for one file or many, and what the terminal shows of it."""

import argparse
import hashlib
import json
import shutil
import subprocess
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
import torch
from helpers import QUICK, arrays, assert_same_arrays, measure, rewrite
from pydantic import PositiveInt

import injflow
from injflow.cli import flags
from injflow.cli.examples import epilog
from injflow.cli.parser import build_parser
from injflow.core.architecture import Record
from injflow.core.registry import METHOD_NAMES
from injflow.core.settings import base
from injflow.io.storage.prior import BUILTIN
from injflow.jobs import reconstruct as job
from injflow.jobs.batch import name_results
from injflow.jobs.demo import make_raw_scan

NAIVE = " --method naive --out "


@pytest.fixture
def raw(workspace):
    make_raw_scan(Path("raw.npy"), 24)
    return Path("raw.npy")


def provenance(run, path):
    return json.loads(run(f"inspect {path} --json").out)["provenance"]


def hidden():
    return list(Path().rglob(".*"))


def test_a_raw_scan_gives_what_importing_it_first_gives(run, raw):
    flags = " --prior prior.h5 --config quick.toml --out "
    scores = json.loads(run("reconstruct raw.npy --accelerate 2 --size 16 --json" + flags + "one.h5").out)
    run("import raw.npy --accelerate 2 --size 16 --out imported.h5")
    run("reconstruct imported.h5" + flags + "two.h5")
    assert_same_arrays("one.h5", "two.h5")
    origin = provenance(run, "one.h5")
    digest = hashlib.sha256(raw.read_bytes()).hexdigest()
    assert origin["inputs"]["measurements"] == {"name": "raw.npy", "sha256": digest}
    assert origin["import"]["settings"]["accelerate"] == 2 and origin["sampling"] == "2.0× acceleration"
    assert scores["psnr"] > 10 and not hidden()


def test_with_no_prior_the_built_in_one_is_used(run, unseen, prior, monkeypatch):
    monkeypatch.setattr("injflow.io.storage.prior.BUILTIN", Path(shutil.copy("prior.h5", "shipped.h5")))
    for flag in ("", " --prior builtin"):
        run("reconstruct scan.h5 --method projection --config quick.toml --out result.h5" + flag)
        assert provenance(run, "result.h5")["inputs"]["prior"]["name"] == "shipped.h5"
    y, physics, noise = measure(unseen[:1], "mask")
    given, default = (
        injflow.reconstruct(y, physics, each, noise_std=noise, method="projection", **QUICK) for each in (prior, None)
    )
    torch.testing.assert_close(given.mean, default.mean)


@pytest.mark.parametrize("command", ["adapt", "calibrate"])
def test_adapt_and_calibrate_default_to_the_built_in_prior(run, command, monkeypatch):
    def refuse(images, prior, *rest):
        raise injflow.InputError(f"given {prior}")

    monkeypatch.setattr(f"injflow.jobs.{command}.{command}", refuse)
    assert f"given {BUILTIN}" in run(f"{command} images.npy --like scan.h5 --out x.h5", status=2).err


def test_a_config_file_names_the_prior_and_how_to_import(run, raw):
    Path("site").mkdir()
    Path("prior.h5").rename("site/own.h5")
    Path("site/run.toml").write_text(
        'prior = "own.h5"\nmethod = "projection"\nprojection_steps = 2\n[import]\naccelerate = 4\nseed = 5\nsize = 16\n'
    )
    run("reconstruct raw.npy --config site/run.toml --accelerate 2 --out result.h5")
    origin = provenance(run, "result.h5")
    assert origin["inputs"]["prior"]["name"] == "own.h5"
    assert (origin["import"]["settings"]["accelerate"], origin["import"]["settings"]["seed"]) == (2, 5)


def test_import_flags_are_refused_where_they_would_do_nothing(run, raw):
    assert "scan.h5: --accelerate applies to a raw" in run("reconstruct scan.h5 --accelerate 2" + NAIVE + "x.h5", 2).err
    assert "one of the inputs" in run("reconstruct raw.npy" + NAIVE + "raw.npy", status=2).err
    assert "need a folder" in run("reconstruct raw.npy scan.h5" + NAIVE + "x.h5", status=2).err


def test_a_bad_file_loses_no_other_and_a_second_run_keeps_what_is_done(run, raw):
    Path("scans/ward").mkdir(parents=True)
    for source, name in (("raw.npy", "a.npy"), ("scan.h5", "a.h5"), ("raw.npy", "ward/a.npy"), ("prior.h5", "p.h5")):
        shutil.copy(source, f"scans/{name}")
    Path("scans/0.mat").write_text("damaged")
    Path("scans/notes.txt").write_text("not a scan")
    outcome = run("reconstruct scans --json" + NAIVE + "out", status=2)
    results = {row["file"]: row.get("result") for row in json.loads(outcome.out)["files"]}
    assert results == {
        "scans/0.mat": None,
        "scans/a.h5": "out/a-h5.h5",
        "scans/a.npy": "out/a-npy.h5",
        "scans/ward/a.npy": "out/ward/a.h5",
    }
    assert "1 of 4 files have no result: scans/0.mat" in outcome.err and not hidden()

    Path("scans/0.mat").unlink()
    np.save("scans/a.npy", 2 * np.load(raw))
    again = run("reconstruct scans" + NAIVE + "out").out
    assert again.count("is up to date") == 2 and "Wrote out/a-npy.h5" in again
    doubled, plain = (arrays(f"out/{name}.h5")["summary/mean"] for name in ("a-npy", "ward/a"))
    np.testing.assert_allclose(doubled, 2 * plain, rtol=1e-3, atol=1e-3 * plain.max())


def test_results_never_share_a_name_or_take_an_inputs(workspace):
    names = ["x/scan.mat", "y/scan.mat", "y/SCAN.mat", "scan.h5", "k.cfl", "k.hdr", "./k.cfl"]
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    pairs = name_results(list(map(Path, names)), Path(), [])
    results = {str(result).casefold() for _, result in pairs}
    assert len(pairs) == len(results) == 5 and {"k.h5", "scan-h5.h5", "x-scan-mat.h5"} < results


def test_an_interrupted_raw_scan_goes_on_from_its_chunks(run, raw, monkeypatch):
    np.save(raw, np.stack([np.load(raw)] * 2))
    solve, calls = job.solve, []

    def counted(*arguments):
        calls.append(arguments[0])
        if len(calls) == 2:
            raise KeyboardInterrupt
        return solve(*arguments)

    monkeypatch.setattr(job, "solve", counted)
    line = "reconstruct raw.npy --axes slice,coil,row,column --slices 0-1 --chunk 1" + NAIVE + "result.h5"
    run(line, status=130)
    assert "an interrupted run finished 1" in run(line).out
    assert calls == [raw] * 3 and not hidden()


def test_a_projection_far_from_the_data_is_not_trusted_and_strict_says_so(run):
    rewrite("scan.h5", "noise_std", lambda _: np.array([1, 1e-3, 1])[:, None])
    line = "reconstruct scan.h5 --prior prior.h5 --method projection --out result.h5 --json"
    outcome = run(line + " --strict", status=3)
    assert json.loads(outcome.out)["do_not_use"] >= 1 and "do not use image 1. " in outcome.err
    facts = json.loads(run("inspect result.h5 --json").out)
    assert facts["verdict"][1] == "do not use" and "misses the measurements" in facts["reasons"][1]
    stored = arrays("result.h5")
    assert stored["diagnostics/estimator"].tolist() == [b"projection"] * 3
    assert [word.decode() for word in stored["diagnostics/verdict"]] == facts["verdict"]


def test_json_quiet_and_verbose(run):
    line = "simulate unseen.npy --operator mask --out x.h5 "
    assert run(line + "--quiet").out == ""
    outcome = run(line + "--json")
    assert json.loads(outcome.out) == {"out": "x.h5"} and "Wrote x.h5" in outcome.err
    assert "Settings:" in run(line + "--verbose").out
    assert "measurement" in run("inspect x.h5 --quiet").out
    assert "no such file" in json.loads(run("inspect missing.h5 --json", status=2).out)["error"]
    assert "Traceback" in run("inspect missing.h5 --verbose", status=2).err


def test_every_commands_help_has_an_example_that_parses_and_each_method_is_explained():
    parser = build_parser()
    for name in parser._subparsers._group_actions[0].choices:
        for example in epilog(name).split("example:\n")[1].splitlines():
            assert parser.parse_args([*example.split(">")[0].split()[1:], "--json", "--quiet"]).quiet
    assert all(f"\n  {method} " in epilog("reconstruct") for method in METHOD_NAMES)


def test_a_setting_that_is_declared_as_a_flag_gets_its_name_type_choices_and_help():
    class Settings(Record):
        grid_shape: list[PositiveInt] | None = base.flag(None, "the sides")
        window: Literal["hann", "box"] = base.flag("hann", "the taper", name="taper")
        smooth: bool | None = base.flag(None, "blur it")
        crop: bool = base.flag(True, "cut it", negatable=True)
        rate: float = base.flag(..., "the rate")
        only_in_files: int = 3

    flags.settings(parser := argparse.ArgumentParser(), Settings)
    given = parser.parse_args(["--grid-shape", "2", "3", "--taper", "box", "--no-crop", "--rate", "1.5"])
    assert vars(given) == {"grid_shape": [2, 3], "window": "box", "smooth": None, "crop": False, "rate": 1.5}
    assert "--taper {hann,box} the taper (default: hann)" in " ".join(parser.format_help().split())
    with pytest.raises(SystemExit):
        parser.parse_args([])


@pytest.mark.parametrize("shell", ["bash", "fish"])
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rec", "reconstruct"),
        ("export x --ver", "--verbose"),
        ("reconstruct --method pro", "projection"),
        ("reconstruct sca", "scan.h5"),
        ("reconstruct scan.h5 --prior pri", "prior.h5"),
    ],
)
def test_a_shell_completes_commands_flags_choices_and_files(run, shell, typed, offered):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    Path("script").write_text(run(f"completion {shell}").out)
    words = f"COMP_WORDS=(injflow {typed}); COMP_CWORD={len(typed.split())}"
    call = {"bash": f"{words}; _shtab_injflow; echo ${{COMPREPLY[*]}}", "fish": f"complete -C 'injflow {typed}'"}
    printed = subprocess.check_output([shell, "-c", f"source ./script; {call[shell]}"], text=True)
    assert printed.split("\t")[0].split() == [offered]


@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")
def test_zsh_takes_its_script_by_source(run):
    Path("script").write_text(run("completion zsh").out)
    prompt = "for hook in $precmd_functions; $hook"
    call = f"autoload compinit; compinit -uD; source ./script; {prompt}; echo $_comps[injflow]"
    done = subprocess.run(["zsh", "-fc", call], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("_shtab_injflow\n", "")
