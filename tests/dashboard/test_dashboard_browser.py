"""The dashboard as a reviewer uses it: the real command, in Debian's Chromium, at a laptop's size."""

import csv
import hashlib
import inspect
import re
import shutil
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import NormalDist
from urllib.parse import quote, urlsplit

import h5py
import numpy as np
import pytest
from dashboard_browser import (
    CHROMIUM,
    LAPTOP,
    NEEDS_CHROMIUM,
    PHONE,
    answered,
    assert_grey,
    choose,
    colours,
    drag,
    enter,
    in_address,
    open_result,
    point,
    settled,
    upload,
    values,
    visit,
)
from dashboard_helpers import MARKUP, RUN_ID, SECRET, V1, PretendPrefect, make_result, running_dashboard
from helpers import QUICK, arrays
from matplotlib.image import imread
from playwright.sync_api import expect, sync_playwright
from scipy import stats

from injflow.core.settings import ReconstructSettings
from injflow.jobs.reconstruct import reconstruct
from injflow.pipelines import flows
from injflow.service.waiting import note_reasons

SECONDS = 30

pytestmark = NEEDS_CHROMIUM


class Served:
    """A dashboard's process, which can be stopped and started again at its address."""

    def __init__(self, folder, server):
        self.folder, self.running, self.environment = folder, ExitStack(), {"PREFECT_API_URL": f"{server.address}/api"}
        self.address = self.running.enter_context(running_dashboard(folder, **self.environment))

    @contextmanager
    def stopped(self):
        self.running.close()
        try:
            yield
        finally:
            self.running.enter_context(running_dashboard(self.folder, urlsplit(self.address).port, **self.environment))


@pytest.fixture(scope="module")
def server():
    with closing(PretendPrefect()) as pretend:
        yield pretend


@pytest.fixture(scope="module")
def served(tmp_path_factory, server):
    served = Served(tmp_path_factory.mktemp("served"), server)
    with served.running:
        yield served


@pytest.fixture
def folder(served, server):
    """Empty when a test starts, and with no runs."""
    server.runs.clear()
    for path in served.folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return served.folder


@pytest.fixture(scope="module")
def window(served):
    """One page for all tests, so that Plotly is compiled once. With it comes a list of what it should not have done."""
    expect.set_options(timeout=SECONDS * 1000)
    faults, own = [], (f"{served.address}/", f"blob:{served.address}/")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"]) as browser,
    ):
        page = browser.new_page(viewport=LAPTOP)
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.goto(f"{served.address}/launch?token={SECRET}")
        page.wait_for_selector("#start")
        yield page, faults


@pytest.fixture
def page(window):
    """Every test also checks that the page asks nothing of another server, raises no error and runs no user's text."""
    page, faults = window
    yield page
    assert not faults and not page.evaluate("window.ran") and not page.locator("main img, #banner *").count()
    page.set_viewport_size(LAPTOP)
    visit(page, "/result?name=none")


def decisions_in(folder):
    with closing(sqlite3.connect(folder / "decisions.sqlite")) as database:
        return database.execute("SELECT sha256, decision, note FROM decisions").fetchall()


def test_a_colleague_with_the_secret_gets_the_view_of_a_link(page, served, folder):
    make_result(folder / "a & b.h5")
    link = f"{served.address}/result?name=a+%26+b.h5&slice=2&tab=check"
    with page.context.browser.new_context() as colleague:
        other, asked = colleague.new_page(), []
        other.on("request", lambda request: asked.append(f"{request.url} {request.headers}"))
        assert other.goto(link).status == 401
        for typed in ("a guess", SECRET):
            other.get_by_label("Secret or password").fill(typed)
            other.keyboard.press("Enter")
            expect(other.get_by_text("That is not this dashboard's secret")).to_have_count(int(typed != SECRET))
        settled(other)
        assert (other.input_value("#slice-number"), in_address(other, "tab")) == ("2", "check")
        expect(other.locator("#reasons")).to_contain_text("“trusted” means that the model fits this scan, not that")
        assert not any(SECRET in request for request in asked)
        colleague.clear_cookies()
        expect(other.get_by_label("Secret or password")).to_be_visible()
        assert in_address(other, "slice") == "2"


def test_each_slice_says_what_was_corrected_as_plain_text(page, folder):
    motion = "Corrected motion of up to 1.8 pixels in 8 shots."
    corrections = {"diagnostics/corrections": np.array([motion, "", MARKUP], h5py.string_dtype())}
    make_result(folder / "moved.h5", misfit=np.array([2.0, 1, 1]), **corrections)
    make_result(folder / "old.h5")
    said = page.locator("#reasons p:not(.hint)")
    open_result(page, "moved.h5", "&slice=0")
    expect(said).to_have_text([re.compile("^Check: It misses the measurements"), motion])
    for index, expected in ((1, []), (2, [MARKUP])):
        enter(page, "slice", index)
        expect(said).to_have_text(expected)
    open_result(page, "old.h5", "&slice=2&compare=moved.h5")
    expect(said).to_have_text([f"B{MARKUP}"])


def test_the_queue_fills_sorts_and_searches(page, folder):
    visit(page, "/")
    expect(page.locator("main")).to_contain_text("injflow reconstruct SCAN")
    make_result(folder / "b.h5", calibrated=True)
    make_result(folder / f"{MARKUP}.h5", std=0.01)
    make_result(folder / "c.h5", out_of_distribution=[True, True, False], misfit=[2.1, 48, 1])
    (folder / "cut.h5").write_bytes(b"\x89HDF")
    names = page.locator("#queue-rows a")
    expect(names).to_have_text(["c.h5", "b.h5", f"{MARKUP}.h5"])
    expect(page.locator("#queue caption")).to_contain_text("not that every feature in the image is resolved")
    verdicts = [re.compile(r"do not use \(1 of 3\)It misses the measurements by 48 times"), "trusted", "trusted"]
    expect(page.locator("#queue-rows td:nth-child(2)")).to_have_text(verdicts)
    expect(page.locator("#queue-rows td:nth-child(6)")).to_have_text(["not calibrated", "calibrated", "not calibrated"])
    expect(page.locator("#queue-problems")).to_contain_text(re.compile(r"cut\.h5.*truncated"))
    page.get_by_role("button", name="Result").click()
    expect(names).to_have_text([f"{MARKUP}.h5", "b.h5", "c.h5"])
    for search, found in (("calibrated", "b.h5"), ("out of distribution", "c.h5")):
        page.fill("#search", search)
        expect(names).to_have_text([found])
    names.last.click()
    expect(page.locator("#captions")).to_contain_text(re.compile("c.h5.*slice 1.*do not use.*out of distribution"))
    expect(page.locator("#reasons")).to_contain_text("Do not use: It misses the measurements by 48 times")


def test_the_way_back_to_the_queue_keeps_its_place(page, folder):
    for number in range(27):
        make_result(folder / f"{number:02}.h5", shape=(1, 1, 4, 4), draws=None)
    visit(page, "/?search=point&sort=-Result")
    expect(page.locator("#queue-count")).to_contain_text("27 results")
    page.click("#next-page")
    for back in (page.go_back, page.locator("header").get_by_text("Queue").click):
        expect(page).to_have_url(re.compile(r"/\?search=point&sort=-Result&page=2$"))
        page.get_by_role("link", name="01.h5").click()
        settled(page)
        back()
        expect(page.locator("#queue-rows a")).to_have_text(["01.h5", "00.h5"])


def test_the_queue_says_what_holds_up_the_service(page, folder):
    for part in ("inbox/.taken", "priors"):
        (folder / part).mkdir(parents=True)
    for name in (f"inbox/{MARKUP}.h5", "inbox/.taken/b.h5"):
        shutil.copy(V1 / "measurement.h5", folder / name)
    note_reasons(folder, {"b.h5": f"{folder}/results/b.h5: cannot be written."})
    before = sorted(folder.rglob("*"))
    visit(page, "/")
    waiting, service = page.locator("#service td"), page.locator("#service")
    expect(waiting).to_have_text(["b.h5", "results/b.h5: cannot be written.", f"{MARKUP}.h5", "It waits for its turn."])
    expect(service).to_contain_text("The inbox uses the built-in prior.")
    expect(page.locator("main")).to_contain_text(f"Copy a scan into {folder / 'inbox'}")
    assert sorted(folder.rglob("*")) == before

    shutil.copy(V1 / "result.h5", folder / "priors/stray.h5")
    visit(page, "/?page=1")
    expect(service).to_contain_text(re.compile(r"stopped\. priors/stray\.h5: this is a result file.*newest", re.DOTALL))
    (folder / "priors/current.txt").write_text("typo.h5")
    visit(page, "/?page=0")
    expect(service).to_contain_text("stopped. priors/current.txt: it names 'typo.h5'")
    expect(waiting.last).to_have_text("It waits until the prior is put right.")


def test_questions_are_answered_as_numpy_answers_them(page, folder):
    stored = arrays(make_result(folder / "a.h5"))
    draws, where = stored["posterior/image"][:, :, :, 0].reshape(40, 3, 12, 20), page.locator("#answer h3")
    open_result(page, "a.h5")
    page.mouse.click(*point(page, 3, 15))
    expect(where).to_have_text("Row 3, column 15 of slice 0")
    expected = [stored[f"summary/{name}"][0, 0, 3, 15] for name in ("mean", "lower", "upper")]
    np.testing.assert_allclose(answered(page), expected, atol=6e-4)
    expect(page.locator("#answer")).to_contain_text("(not calibrated)")

    drag(page, "Box", (1.3, 4.3), (6.7, 13.7))
    expect(where).to_have_text("45 pixels in rows 2 to 6, columns 5 to 13 of slice 0")
    expect(page.locator("#answer")).to_contain_text("With no calibration for regions")
    means = draws[:, 1, 2:7, 5:14].mean((1, 2))
    mean = stored["summary/mean"][1, 0, 2:7, 5:14].mean()
    posterior = stats.t(39, mean, means.std(ddof=1) * np.sqrt(41 / 40))
    threshold = round(float(posterior.ppf(0.7)), 5)
    page.keyboard.press("ArrowRight")
    page.fill("#threshold", str(threshold))
    expect(page.locator("#answer")).to_contain_text(f"Probability above {threshold:g}: 30%.")
    np.testing.assert_allclose(answered(page), [mean, *posterior.interval(0.9)], atol=6e-5)

    drag(page, "Free outline", (0.5, 0.5), (0.5, 9.5), (4.5, 9.5), (4.5, 4.5), (8.5, 4.5), (8.5, 0.5))
    expect(where).to_have_text("52 pixels in rows 1 to 8, columns 1 to 9 of slice 1")

    drag(page, "Line", (9, 2), (9, 17))
    expect(where).to_have_text("From row 9, column 2 to row 9, column 17 of slice 1")
    for panel in ("naive-A", "mean-A", "std-A", "error-A"):
        red, _, blue = colours(page, panel)[9, 3:17].T
        assert (blue > red + 50).all(), "the line is drawn on every panel"
    expect(page.locator("#answer .legend")).to_contain_text(re.compile("mean.*threshold"))
    line = page.locator("#answer .js-plotly-plot").evaluate("plot => plot.data.find(each => each.name == 'mean').y")
    mean, lower = (stored[f"summary/{name}"][1, 0, 9, 2:18] for name in ("mean", "lower"))
    np.testing.assert_allclose(line, mean, rtol=1e-6)
    counts = f"at {(mean > threshold).sum()} of 16 pixels. The whole band is above it at {(lower > threshold).sum()},"
    expect(page.locator("#answer")).to_contain_text(counts)


def test_a_calibrated_probability_agrees_with_its_interval(page, folder):
    with h5py.File(make_result(folder / "a.h5", calibrated=True), "r+") as file:
        mean = file["summary/mean"][...]
        file["summary/lower"][...], file["summary/upper"][...] = mean - 0.3, mean + 0.3
        file["summary"].attrs["region_factor"] = 3
        means = file["posterior/image"][:, :, 0, 0, 2:6, 1:5].mean((-2, -1))
    open_result(page, "a.h5", "&shape=pixel&points=15,3")
    reach = 0.3 / NormalDist().inv_cdf(0.95)
    for offset, chance in ((0.3, "5%"), (-0.3, "95%"), (reach, "16%")):
        page.fill("#threshold", str(mean[0, 0, 3, 15] + offset))
        expect(page.locator("#answer")).to_contain_text(f": {chance}. ")

    upper = stats.t(39, mean[0, 0, 2:6, 1:5].mean(), 3 * means.std(ddof=1)).ppf(0.95)
    open_result(page, "a.h5", f"&shape=box&points=1,2,5,6&threshold={upper}")
    expect(page.locator("#answer")).to_contain_text(f"to {upper:.4g} (calibrated). Probability above {upper:g}: 5%. ")
    expect(page.locator("#answer")).not_to_contain_text("With no calibration")


def test_the_viewer_steps_zooms_compares_and_checks(page, folder, server):
    stored, other = (arrays(make_result(folder / name, seed=seed)) for seed, name in enumerate(("a.h5", "b.h5")))
    make_result(folder / "same.h5", std=0.01)
    open_result(page, "a.h5")
    mean = stored["summary/mean"]
    maps = {"naive": stored["reconstruction/naive"], "mean": mean, "std": stored["summary/std"]}
    for panel, expected in (maps | {"error": abs(mean - stored["x_true"])}).items():
        np.testing.assert_array_equal(values(page, f"{panel}-A"), expected[0, 0])
    assert_grey(page, "mean-A", mean[0, 0], mean.min(), mean.max())
    assert page.evaluate("document.documentElement.scrollHeight <= innerHeight")

    open_result(page, "a.h5", "&zoom=8.5,4.5,2")
    for key in ("ArrowRight", "ArrowRight", "Shift+ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#panels")).to_contain_text("Draw 1 of 40")
    for name, value in (("level", 0.5), ("window", 0.2)):
        enter(page, name, value)
    assert_grey(page, "mean-A", stored["posterior/image"][0, 0, 2, 0, 2:8, 4:14], 0.4, 0.6)
    assert_grey(page, "naive-A", stored["reconstruction/naive"][2, 0, 2:8, 4:14], 0.4, 0.6)

    page.select_option("#compare", "same.h5")
    expect(page.locator("#captions")).to_contain_text("same.h5")
    expect(page.locator("#mismatch")).to_be_hidden()
    page.select_option("#compare", "b.h5")
    expect(page.locator("#mismatch")).to_contain_text("different measurements")
    assert_grey(page, "naive-B", other["reconstruction/naive"][2, 0, 2:8, 4:14], 0.4, 0.6)
    page.get_by_label("Overlay uncertainty").check()
    assert np.ptp(colours(page, "mean-B"), axis=-1).min() > 20 and not np.ptp(colours(page, "naive-B"), axis=-1).any()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save the panels").click()
    assert imread(download.value.path(), "png").std() > 0.2

    page.locator("#tab").get_by_text("Check").click()
    covered = (stored["summary/lower"] <= stored["x_true"]) & (stored["x_true"] <= stored["summary/upper"])
    expect(page.locator("#check")).to_contain_text(f"Coverage: {100 * covered.mean():.3g}% at level 90%")
    expect(page.locator("#check .js-plotly-plot")).to_have_count(3)
    expect(page.locator("#provenance")).to_contain_text(MARKUP)
    expect(page.locator("#provenance a")).to_have_attribute("href", f"{server.address}/runs/flow-run/{RUN_ID}")
    assert in_address(page, "tab") == "check"


def test_the_address_gives_the_same_view_again(page, folder):
    for name in ("a.h5", f"{MARKUP}.h5"):
        make_result(folder / name)
    open_result(page, "a.h5")
    drag(page, "Pixel", (1.5, 3.5), (7.5, 13.5))
    np.testing.assert_allclose(np.array(in_address(page, "zoom").split(","), float), [8.5, 4.5, 2], atol=0.1)
    drag(page, "Box", (2, 2), (9, 15))
    page.select_option("#compare", f"{MARKUP}.h5")
    page.get_by_label("Naive", exact=True).uncheck()
    for name, value in (("slice", 2), ("draw", 7), ("level", 0.4), ("window", 0.3)):
        enter(page, name, value)
    page.fill("#threshold", "0.6")

    def seen():
        expect(page.locator("#answer")).to_contain_text(re.compile(r"of slice 2.*above 0\.6.*above 0\.6"))
        return colours(page, "mean-B").tolist(), page.inner_text("#viewer"), page.inner_text("#answer .words")

    before = seen()
    page.locator("header").get_by_text("Launch").click()
    expect(page.locator("#start")).to_be_visible()
    page.go_back()
    assert seen() == before
    page.reload()
    assert seen() == before

    open_result(page, "a.h5", "&slice=99&window=-1&compare=gone.h5")
    expect(page.locator("main .problem")).to_have_text([re.compile("The window"), re.compile("gone.h5: no such file")])
    expect(page.locator("#captions")).to_contain_text("slice 2")


def test_the_controls_and_the_image_agree(page, folder):
    mean = np.random.default_rng(0).uniform(1e-5, 3e-5, (3, 1, 12, 20))
    make_result(folder / "a.h5", mean=mean, draws=None)
    make_result(folder / "b.h5", draws=(1, 4))
    open_result(page, "a.h5", "&compare=b.h5&shape=box&points=1,1,5,5")
    shown = [float(page.input_value(f"#{name}-number")) for name in ("level", "window")]
    np.testing.assert_allclose(shown, [(mean.min() + mean.max()) / 2, np.ptp(mean)], rtol=1e-5)
    for name, last, label in (("slice", "2", "Slice"), ("draw", "4", "Draw")):
        enter(page, name, 99)
        expect(page.locator(f"#{name}-number")).to_have_value(last)
        expect(page.get_by_role("slider", name=label)).to_have_value(last)
    expect(page.locator("#panel-mean-B")).to_contain_text("Draw 4 of 4")
    np.testing.assert_array_equal(values(page, "mean-A"), mean[2, 0].astype(np.float32))

    level = page.get_by_role("slider", name="Level")
    level.click(position={"x": 20, "y": 8})
    expect(level).not_to_be_focused()
    dragged = page.input_value("#level-number")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#captions")).to_contain_text("slice 1")
    assert page.input_value("#level-number") == dragged and 1e-5 < float(dragged) < 1.5e-5

    for tool in ("Pixel", "Box"):
        page.get_by_role("radio", name=tool).check()
        page.get_by_role("button", name="Zoom in").click()
        assert in_address(page, "zoom") == "9.5,5.5,2"
        page.mouse.dblclick(*point(page, 8, 8))
        expect(page).not_to_have_url(re.compile("zoom"))
        assert (in_address(page, "shape"), in_address(page, "points")) == ("box", "1,1,5,5")


def test_phase_oblong_pixels_and_nan_are_shown_at_a_phones_width_too(page, folder):
    mean, extra = np.ones((3, 1, 12, 20)), np.random.default_rng(0).uniform(-3, 3, (2, 3, 1, 12, 20))
    mean[1, 0, 4, 5], mean[1, 0, 0, 0] = np.nan, 0
    added = {"summary/phase": extra[0], "summary/inferred": (extra[1] + 1) / 10}
    stored = arrays(
        make_result(folder / "a.h5", mean=mean, affine=np.tile(np.diag([2.5, 1, 1, 1]), (3, 1, 1)), **added)
    )
    open_result(page, "a.h5")
    for name in ("phase", "inferred"):
        np.testing.assert_array_equal(values(page, f"{name}-A"), stored[f"summary/{name}"][1, 0])
    red, green, blue = colours(page, "mean-A")[4, 5]
    assert green > 150 + max(red, blue)
    expect(page.locator("#panel-mean-A")).to_contain_text("1 NaN, in green")
    drag(page, "Box", (5.5, 5.5), (9.5, 9.5))
    inferred = stored["summary/inferred"][1, 0, 6:10, 6:10].mean(dtype=float)
    expect(page.locator("#answer")).to_contain_text(
        f"give {1 - inferred:.0%} of the mean, and the prior {inferred:.0%}."
    )

    page.set_viewport_size(PHONE)
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    box = page.locator("#panel-mean-A canvas").bounding_box()
    assert box["height"] / box["width"] == pytest.approx(2.5 * 12 / 20, rel=0.01) and box["width"] > 140
    titles = page.locator("figcaption")
    assert titles.count() == 6 and titles.evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")


def test_three_channels_are_shown_in_colour(page, folder):
    mean = arrays(make_result(folder / "a.h5", shape=(1, 3, 12, 20)))["summary/mean"][0]
    open_result(page, "a.h5", "&channel=2")
    expected = 255 * (mean.transpose(1, 2, 0) - mean.min()) / np.ptp(mean)
    np.testing.assert_allclose(colours(page, "mean-A"), expected, atol=0.51)
    page.get_by_label("In colour").uncheck()
    assert_grey(page, "mean-A", mean[2], mean[2].min(), mean[2].max())


def test_a_decision_needs_a_name_survives_a_reload_and_is_exported(page, folder):
    path, note = make_result(folder / f"={MARKUP}.h5"), f"=1+1 {MARKUP}"
    make_result(folder / "next.h5", seed=1, draws=None, x_true=None)
    content = path.read_bytes()
    open_result(page, quote(path.name))
    page.fill("#reviewer", " ")
    page.fill("#note", note)
    page.get_by_role("button", name="Accept").click()
    expect(page.locator("#decision-problem")).to_contain_text("type your name")

    page.get_by_text("Next undecided").click()
    expect(page.locator("#panels")).to_contain_text("A point estimate has no uncertainty")
    expect(page.locator("#standing")).to_have_text("undecided")
    expect(page.locator("#note")).to_have_value("")
    page.go_back()
    expect(page.locator("#note")).to_have_value(note)

    page.fill("#reviewer", "<b>A</b>")
    page.get_by_role("button", name="Ask for a rescan").dblclick()
    expect(page.locator("#standing")).to_have_text("rescan")
    page.get_by_role("button", name="Ask for a rescan").click()
    page.reload()
    expect(page.locator("#history")).to_contain_text("by <b>A</b>")
    expect(page.locator("#history p")).to_have_text(note)
    expect(page.locator("#note")).to_have_value("")
    sha256 = hashlib.sha256(content).hexdigest()
    assert decisions_in(folder) == [(sha256, "rescan", note)] and path.read_bytes() == content

    (folder / "copy.h5").write_bytes(content)
    visit(page, "/")
    for name in (path.name, "copy.h5"):
        expect(page.locator("#queue-rows tr", has_text=name)).to_contain_text("rescan")
    with page.expect_download() as download:
        page.get_by_text("Export decisions").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["result"], row["sha256"], row["note"]) == (f"'{path.name}", sha256, f"'{note}")


def test_a_decision_that_is_slow_to_save_leaves_the_next_results_note_alone(page, folder):
    for seed, name in enumerate(("slow.h5", "then.h5")):
        make_result(folder / name, seed=seed)
    open_result(page, "slow.h5")
    expect(page.get_by_text("Next undecided")).to_be_visible()
    page.fill("#reviewer", "A")
    # The lock holds the decision up, and lets the pages read.
    with closing(sqlite3.connect(folder / "decisions.sqlite", isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        page.get_by_role("button", name="Accept").click()
        expect(page.locator("#note")).to_be_disabled()
        page.get_by_text("Next undecided").click()
        expect(page.locator("#captions")).to_contain_text("then.h5")
        page.fill("#note", "about the second")
    # Dash fills this in only after the decision's answer.
    expect(page.locator("#standing")).to_have_text("undecided")
    expect(page.locator("#note")).to_have_value("about the second")
    assert [row[1] for row in decisions_in(folder)] == ["accept"]


def test_lost_contact_is_said_and_nothing_is_lost(page, folder, served):
    mean = arrays(make_result(folder / "a.h5"))["summary/mean"]
    open_result(page, "a.h5", "&shape=pixel&points=15,3")
    expect(page.locator("#answer .legend")).to_be_visible()
    page.fill("#reviewer", "A")
    with served.stopped():
        expect(page.locator("#contact")).to_be_visible()
        enter(page, "slice", 2)
        page.fill("#note", "streaks")
        page.get_by_role("button", name="Reject").click()
        for old in ("#panel-mean-A", "#captions h1", "#answer h3"):
            expect(page.locator(old)).to_be_hidden()
        expect(page.locator("#note")).to_have_value("streaks")
    expect(page.locator("#standing")).to_have_text("rejected")
    expect(page.locator("#answer h3")).to_have_text("Row 3, column 15 of slice 2")
    np.testing.assert_array_equal(values(page, "mean-A"), mean[2, 0])
    expect(page.get_by_role("button", name="Reject")).to_be_enabled()
    expect(page.locator("#contact")).to_be_hidden()
    assert [row[1:] for row in decisions_in(folder)] == [("reject", "streaks")]


def test_a_launch_outlives_lost_contact_and_starts_once(page, folder, server):
    shutil.copy(V1 / "measurement.h5", folder)
    visit(page, "/launch")
    expect(page.locator("#choose-prior")).to_contain_text("built-in prior")
    page.context.set_offline(True)
    page.locator("#start").dblclick()
    expect(page.locator("#contact")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#runs")).to_contain_text(re.compile("2026-03-0.*measurement.h5built-in prior.*Waiting"))
    page.click("#start")
    expect(page.locator("#launch-problem")).to_contain_text("under way already")
    server.set_state("FAILED", f"Flow run encountered an exception: FileError: {folder}/measurement.h5: {MARKUP}")
    expect(page.locator("#runs td").last).to_have_text(f"measurement.h5: {MARKUP}")
    assert len(server.runs) == 1


def test_an_upload_is_launched_watched_and_opened(page, folder, server, tmp_path):
    (folder / "priors").mkdir()
    for name in ("kept.hdf5", "newer.h5"):
        shutil.copy(V1 / "prior.h5", folder / "priors" / name)
    (folder / "priors/current.txt").write_text("kept.hdf5\n")
    np.save(tmp_path / "kspace.npy", np.ones((2, 8, 8), np.complex64))
    visit(page, "/launch")
    chosen = page.locator("#choose-measurement")
    expect(page.locator("#choose-prior")).to_contain_text("Inbox uses: priors/kept.hdf5")
    upload(page, tmp_path / "kspace.npy")
    expect(chosen).to_contain_text("measurements/kspace.npy (raw)")
    upload(page, V1 / "result.h5")
    expect(page.locator("#upload-state")).to_contain_text("a measurement file is needed")
    page.click("#start")
    expect(page.locator("#launch-problem")).to_contain_text("Choose a measurement")
    choose(page, "measurement", "kspace.npy")
    expect(page.locator("#launch-problem")).to_be_empty()
    upload(page, V1 / "measurement.h5")
    expect(chosen).to_contain_text("measurements/measurement.h5")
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
    mean = arrays(paths["out"])["summary/mean"][int(page.input_value("#slice-number")), 0]
    np.testing.assert_array_equal(values(page, "mean-A", mean.shape), mean)
    page.locator("#tab").get_by_text("Check").click()
    expect(page.locator("#provenance a")).to_have_text(run["id"])
