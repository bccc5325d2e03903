"""The dashboard as a reviewer uses it: the real command, in Debian's Chromium, at a laptop's size."""

import csv
import hashlib
import inspect
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from dashboard_helpers import MARKUP, RUN_ID, V1, PretendPrefect, make_result, running_dashboard
from helpers import QUICK, arrays
from playwright.sync_api import expect, sync_playwright

from injflow.core.settings import ReconstructSettings
from injflow.jobs.reconstruct import reconstruct
from injflow.pipelines import flows

CHROMIUM = shutil.which("chromium")
SECONDS = 30
NUMBER = r"(-?[\d.]+(?:e-\d+)?)"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed (apt-get install chromium)")


@pytest.fixture(scope="module")
def server():
    with closing(PretendPrefect()) as pretend:
        yield pretend


@pytest.fixture(scope="module")
def served(tmp_path_factory, server):
    folder = tmp_path_factory.mktemp("served")
    with running_dashboard(folder, PREFECT_API_URL=f"{server.address}/api") as address:
        yield folder, address


@pytest.fixture
def folder(served):
    """Empty when a test starts."""
    for path in served[0].iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return served[0]


@pytest.fixture(scope="module")
def window(served):
    """One page for all tests, so that Plotly is compiled once. With it comes a list of what it should not have done."""
    expect.set_options(timeout=SECONDS * 1000)
    faults, own = [], (f"{served[1]}/", f"blob:{served[1]}/")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"]) as browser,
    ):
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.goto(served[1])
        yield page, faults


@pytest.fixture
def page(window):
    """Every test also checks that the page asks nothing of another server, raises no error and runs no user's text."""
    page, faults = window
    yield page
    assert not faults and not page.evaluate("window.ran") and not page.locator("main img, #banner *").count()


def go(page, view):
    page.locator("header").get_by_text(view).click()


def open_result(page, name):
    go(page, "Queue")
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator("#panels")).to_contain_text("Naive reconstruction")


def plot(page, expression):
    return page.locator("#panels .js-plotly-plot").evaluate(f"plot => {expression}")


def until(page, expression):
    page.wait_for_function(f"() => (plot => {expression})(document.querySelector('#panels .js-plotly-plot'))")


def shown(page, panel):
    return np.array(plot(page, f"plot.calcdata[{panel}][0].z.map(row => Array.from(row))"), np.float32)


def point(page, row, column, shape=(12, 20)):
    """Where a pixel of the second panel is, from the picture's own place on the screen."""
    box = page.locator("#panels .x2y2 .hm image").first.bounding_box()
    return box["x"] + box["width"] * (column + 0.5) / shape[1], box["y"] + box["height"] * (row + 0.5) / shape[0]


def drag(page, mode, *pixels):
    until(page, f"plot._fullLayout.dragmode == '{mode}'")
    points = [point(page, *pixel) for pixel in pixels]
    page.mouse.move(*points[0])
    page.mouse.down()
    for each in points[1:]:
        page.mouse.move(*each, steps=2)
    page.mouse.up()


def answered(page):
    """The mean and its interval."""
    found = re.search(rf"Mean {NUMBER}, 90% interval {NUMBER} to {NUMBER}", page.inner_text("#answer"))
    return [float(value) for value in found.groups()]


def test_the_queue_fills_sorts_and_searches(page, folder):
    go(page, "Queue")
    expect(page.locator("main")).to_contain_text("injflow reconstruct MEAS.h5")
    make_result(folder / "b.h5", calibrated=True)
    make_result(folder / f"{MARKUP}.h5", std=0.01)
    make_result(folder / "c.h5", out_of_distribution=[False, True, False])
    (folder / "cut.h5").write_bytes(b"\x89HDF")
    names = page.locator("#queue-rows a")
    expect(names).to_have_text(["c.h5", "b.h5", f"{MARKUP}.h5"])
    expect(page.locator("#queue-rows td:nth-child(5)")).to_have_text(["not calibrated", "calibrated", "not calibrated"])
    expect(page.locator("#queue-problems")).to_contain_text(re.compile(r"cut\.h5.*truncated"))
    page.get_by_role("button", name="Result").click()
    expect(names).to_have_text([f"{MARKUP}.h5", "b.h5", "c.h5"])
    page.fill("#search", "out of distribution")
    expect(names).to_have_text(["c.h5"])
    page.fill("#search", "")
    expect(names).to_have_count(3)
    names.last.click()
    expect(page.locator("#captions")).to_contain_text(re.compile("c.h5.*slice 1.*out of distribution"))


def test_questions_are_answered_as_numpy_answers_them(page, folder):
    stored = arrays(make_result(folder / "a.h5"))
    draws = stored["posterior/image"][:, :, :, 0].reshape(40, 3, 12, 20)
    open_result(page, "a.h5")
    page.mouse.click(*point(page, 3, 15))
    expect(page.locator("#answer h3")).to_have_text("Row 3, column 15")
    expected = [stored[f"summary/{name}"][0, 0, 3, 15] for name in ("mean", "lower", "upper")]
    np.testing.assert_allclose(answered(page), expected, atol=6e-4)

    page.get_by_text("Box", exact=True).click()
    drag(page, "drawrect", (2, 5), (6, 13))
    expect(page.locator("#answer h3")).to_have_text("45 pixels in rows 2 to 6, columns 5 to 13")
    expect(page.locator("#answer")).to_contain_text("Calibration covers single pixels, not regions")
    means = draws[:, :, 2:7, 5:14].mean((2, 3))
    threshold = round(float(np.quantile(means[:, 1], 0.7)), 5)
    page.keyboard.press("ArrowRight")
    page.fill("#threshold", str(threshold))
    expect(page.locator("#answer")).to_contain_text(f"30% ({(means[:, 1] > threshold).sum()} of 40 draws)")
    np.testing.assert_allclose(answered(page), [means[:, 1].mean(), *np.percentile(means[:, 1], [5, 95])], atol=6e-5)

    page.get_by_text("Free outline", exact=True).click()
    drag(page, "drawclosedpath", (0.5, 0.5), (0.5, 9.5), (4.5, 9.5), (4.5, 4.5), (8.5, 4.5), (8.5, 0.5))
    expect(page.locator("#answer h3")).to_have_text("52 pixels in rows 1 to 8, columns 1 to 9")

    page.get_by_text("Line", exact=True).click()
    drag(page, "drawline", (9, 2), (9, 17))
    expect(page.locator("#answer h3")).to_have_text("From row 9, column 2 to row 9, column 17")
    until(page, "plot.layout.shapes.length == 4 && plot.layout.shapes.every(shape => shape.path == 'M2,9L17,9')")
    expect(page.locator("#answer .legend")).to_contain_text("mean")
    line = page.locator("#answer .js-plotly-plot").evaluate("plot => plot.data.find(each => each.name == 'mean').y")
    np.testing.assert_allclose(line, stored["summary/mean"][1, 0, 9, 2:18], rtol=1e-6)


def test_the_viewer_steps_zooms_compares_and_checks(page, folder, server):
    stored, other = (arrays(make_result(folder / name, seed=seed)) for seed, name in enumerate(("a.h5", "b.h5")))
    open_result(page, "a.h5")
    mean = stored["summary/mean"]
    maps = [stored["reconstruction/naive"], mean, stored["summary/std"], abs(mean - stored["x_true"])]
    for panel, values in enumerate(maps):
        np.testing.assert_array_equal(shown(page, panel), values[0, 0])
    assert page.evaluate("document.documentElement.scrollHeight <= innerHeight")

    drag(page, "zoom", (1.5, 3.5), (7.5, 13.5))
    zoomed = "['', 2, 3, 4].every(n => Math.abs(plot._fullLayout['xaxis' + n].range[0] - 3.5) < 0.3)"
    until(page, zoomed)
    for key in ("ArrowRight", "ArrowRight", "Shift+ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#panels")).to_contain_text("Draw 1 of 40")
    np.testing.assert_array_equal(shown(page, 1), stored["posterior/image"][0, 0, 2, 0])
    assert plot(page, zoomed)

    for name, value in (("level", "0.5"), ("window", "0.2")):
        page.locator(f"#{name} input").fill(value)
        page.keyboard.press("Enter")
    until(page, "Math.abs(plot.data[1].zmin - 0.4) + Math.abs(plot.data[1].zmax - 0.6) < 1e-9")

    page.click("#compare")
    page.get_by_role("option", name="b.h5").click()
    page.get_by_text("Overlay uncertainty").click()
    until(page, "plot.calcdata.length == 10")
    np.testing.assert_array_equal(shown(page, 2), stored["summary/std"][2, 0])
    np.testing.assert_array_equal(shown(page, 5), other["reconstruction/naive"][2, 0])
    until(page, "plot._fullLayout.height >= 500")

    page.locator("#tab").get_by_text("Check").click()
    covered = (stored["summary/lower"] <= stored["x_true"]) & (stored["x_true"] <= stored["summary/upper"])
    expect(page.locator("#check")).to_contain_text(f"Coverage: {100 * covered.mean():.3g}% at level 90%")
    expect(page.locator("#check .js-plotly-plot")).to_have_count(3)
    expect(page.locator("#provenance")).to_contain_text(MARKUP)
    expect(page.locator("#provenance a")).to_have_attribute("href", f"{server.address}/runs/flow-run/{RUN_ID}")


def test_a_decision_survives_a_reload_and_is_exported(page, folder):
    path, note = make_result(folder / f"={MARKUP}.h5"), f"=1+1 {MARKUP}"
    make_result(folder / "next.h5", seed=1, draws=None, x_true=None)
    content = path.read_bytes()
    open_result(page, path.name)
    page.fill("#reviewer", "<b>A</b>")
    page.fill("#note", note)
    page.get_by_role("button", name="Ask for a rescan").click()
    expect(page.locator("#standing")).to_have_text("rescan")
    page.reload()
    expect(page.locator("#history")).to_contain_text("by <b>A</b>")
    expect(page.locator("#history p")).to_have_text(note)
    sha256 = hashlib.sha256(content).hexdigest()
    with closing(sqlite3.connect(folder / "decisions.sqlite")) as database:
        assert database.execute("SELECT sha256, decision, note FROM decisions").fetchall() == [(sha256, "rescan", note)]
    assert path.read_bytes() == content

    page.get_by_text("Next undecided").click()
    expect(page.locator("#panels")).to_contain_text("A point estimate has no uncertainty")
    expect(page.locator("#standing")).to_have_text("undecided")
    go(page, "Queue")
    expect(page.locator("#queue-rows tr", has_text=path.name)).to_contain_text("rescan")
    with page.expect_download() as download:
        page.get_by_text("Export decisions").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["result"], row["sha256"], row["note"]) == (f"'{path.name}", sha256, f"'{note}")


def test_an_upload_is_launched_watched_and_opened(page, folder, server):
    (folder / "priors").mkdir()
    for name in ("kept.hdf5", "newer.h5"):
        shutil.copy(V1 / "prior.h5", folder / "priors" / name)
    (folder / "priors/current.txt").write_text("kept.hdf5\n")
    go(page, "Launch")
    expect(page.locator("#choose-prior")).to_contain_text(re.compile("kept.hdf5.*current"))
    for upload, outcome in (
        ("result.h5", "a measurement file is needed"),
        ("measurement.h5", "Saved as"),
    ):
        with page.expect_file_chooser() as chooser:
            page.click("#upload")
        chooser.value.set_files(V1 / upload)
        expect(page.locator("#upload-state")).to_contain_text(outcome)
    expect(page.locator("#choose-measurement")).to_contain_text("measurements/measurement.h5")
    page.click("#start")
    expect(page.locator("#runs")).to_contain_text("Waiting for a worker")

    (run,) = server.runs
    paths = {role: Path(path) for role, path in run["parameters"].items() if path}
    inspect.signature(flows.reconstruct.fn).bind(**run["parameters"])
    settings = ReconstructSettings(**{name: value for name, value in QUICK.items() if name != "device"})
    reconstruct(**paths, settings=settings, device="cpu", flow_run_id=run["id"])
    server.set_state("COMPLETED")
    page.get_by_text("Open the result").click()
    expect(page.locator("#panels")).to_contain_text("Posterior mean")
    index = int(page.input_value("#slice input"))
    np.testing.assert_array_equal(shown(page, 1), arrays(paths["out"])["summary/mean"][index, 0])
    page.locator("#tab").get_by_text("Check").click()
    expect(page.locator("#provenance a")).to_have_text(run["id"])
