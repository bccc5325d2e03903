"""CT's faults on simulated scans of ellipses: the tests' limits, what the fits recover, and a picture of rings.

Each scan goes through import as counts, with ten flat frames. A fan's is given its geometry and its photons.
"""

import argparse
import logging
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from common import print_table
from ct_phantoms import KINDS, Phantom
from matplotlib.figure import Figure

import injflow
from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.inference.grid.checked import Checked
from injflow.inference.preparation import Preparation
from injflow.inference.reconstruct import reconstruct
from injflow.model.grid.prior import GridPrior
from injflow.physics.instrument import ct
from injflow.physics.instrument.base import Residuals
from injflow.physics.noise import GaussianNoise, TransmissionNoise
from injflow.physics.scans import ScanBatch
from injflow.physics.specs import Ct

TESTS = (ct.Zingers, ct.Gains, ct.Dose, ct.Alignment)
FALSE_ALARMS = 0.01
FLICKER, WOBBLE = 0.002, 0.02
"""Even a sound instrument's dose varies by this share, and its views shift by so many detectors."""
QUANTITIES = ("zingers", "detector_gain", "dose", "view_shift", "axis")


@dataclass(frozen=True)
class Setup:
    """A scan with no fault. A parallel beam's `source` is infinitely far."""

    phantom: Phantom
    degrees: np.ndarray
    detectors: int
    axis: float
    photons: float
    source: float
    seed: int

    @classmethod
    def random(cls, seed: int, least_views: int = 8) -> "Setup":
        rng = np.random.default_rng(seed)
        detectors, fan = int(rng.choice([48, 64, 64, 80, 96])), seed % 5 == 4
        views = round(np.exp(rng.uniform(np.log(least_views), np.log(180))))
        degrees = np.arange(views) * (360 if fan or rng.random() < 0.25 else 180) / views
        phantom = Phantom.random(KINDS[seed % 4], detectors * rng.uniform(0.34, 0.44), rng.uniform(1, 3.5), rng)
        axis = (detectors - 1) / 2 + rng.uniform(-1.5, 1.5)
        return cls(phantom, degrees, detectors, axis, 10 ** rng.uniform(3, 5), 2.5 * detectors if fan else np.inf, seed)

    def fault(self, name: str) -> np.ndarray:
        """Values for one of `QUANTITIES`, of a random size. Zingers are counts, over the open beam's."""
        rng, views = np.random.default_rng([self.seed, 1]), len(self.degrees)
        size = rng.uniform(0.3, 1)
        if name == "zingers":
            spoilt = rng.random((self.detectors, views)) < 0.006 * size
            return spoilt * rng.uniform(0.3, 3, spoilt.shape)
        if name == "detector_gain":
            odd = rng.permutation(self.detectors) < rng.integers(2, self.detectors // 6)
            return odd * 0.1 * size * rng.uniform(0.4, 1, self.detectors) * rng.choice([-1, 1], self.detectors)
        if name == "dose":
            return 0.06 * size * (rng.standard_normal(views) + np.linspace(1, -1, views))
        if name == "view_shift":
            # Without the part that only moves the image or the axis, which no scan could tell from the truth.
            angles, shifts = np.deg2rad(self.degrees), size * rng.standard_normal(views)
            idle = np.stack([np.cos(angles), np.sin(angles), np.ones(views)], 1)
            return shifts - idle @ np.linalg.lstsq(idle, shifts)[0]
        return np.array(size * rng.choice([-1, 1]))

    def unsteadiness(self) -> dict[str, np.ndarray]:
        rng, views = np.random.default_rng([self.seed, 3]), len(self.degrees)
        return {"dose": rng.normal(0, FLICKER, views), "view_shift": rng.normal(0, WOBBLE, views)}

    def scan(self, **faults: np.ndarray) -> ScanBatch:
        """As import gives it. An error of the `axis` is put into the operator afterwards."""
        rng, zero = np.random.default_rng([self.seed, 2]), np.zeros(1)
        faults |= {name: faults.get(name, 0) + slight for name, slight in self.unsteadiness().items()}
        axis = self.axis + faults["view_shift"]
        through = self.phantom.transmission(self.degrees, self.detectors, axis, self.source)
        through = through * np.exp(faults["dose"] + faults.get("detector_gain", zero)[:, None])
        counts = rng.poisson(self.photons * (through + faults.get("zingers", zero)))
        if self.source == np.inf:
            with tempfile.TemporaryDirectory() as folder:
                flat = rng.poisson(self.photons, (10, self.detectors))
                np.savez(path := Path(folder) / "scan.npz", counts=counts.T, flat=flat, angles=self.degrees)
                scan = injflow.read_scan(path, axes="angle,detector").batch
        else:
            side, noise = self.detectors, TransmissionNoise(np.array(self.photons))
            fan = {"source_distance": self.source, "detector_distance": 0, "axis_position": (side - 1) / 2}
            offset = self.axis - (side - 1) / 2
            operator = Ct((1, side, side), self.degrees, side, centre_offset=offset, pixel_means=True, **fan)
            scan = ScanBatch(noise.integrals(counts)[None, None], noise, operator, None)
        if "axis" not in faults:
            return scan
        wrong = {"centre_offset": self.axis - (self.detectors - 1) / 2 - faults["axis"], "centre_offset_std": 0.05}
        return replace(scan, operator=Ct.from_parts(scan.image_shape, scan.operator.parts() | wrong))

    def psnr(self, posterior: Posterior) -> float:
        mean = posterior.mean[0, 0].numpy()
        truth = self.phantom.image(len(mean))
        return float(10 * np.log10(truth.max() ** 2 / np.mean((mean - truth)[truth > 0] ** 2)))


@cache
def builtin() -> GridPrior:
    prior = injflow.load_prior()
    assert isinstance(prior, GridPrior)
    return prior


def solved(scan: ScanBatch, correct: bool = True) -> Posterior:
    return reconstruct(builtin(), scan, ReconstructSettings(draws=8, correct=correct))


@torch.no_grad()
def estimated(scan: ScanBatch) -> tuple[ScanBatch, Residuals]:
    """What the tests are given."""
    if isinstance(scan.noise, TransmissionNoise):
        target, std = scan.noise.expansion(scan.y)
        scan = replace(scan, y=target, noise=GaussianNoise(std))
    prior = builtin().for_inference()
    [prepared] = Preparation(scan, prior.scale)()
    return scan, Checked.of(prior, prepared, ReconstructSettings(self_check=False)).residuals(0)


def limits(count: int) -> None:
    """A test with several statistics shares its false alarms between them."""
    scans = (estimated(Setup.random(seed).scan()) for seed in range(count))
    found = [[test(*each).statistics() for test in TESTS] for each in scans]
    rows: list[dict[str, object]] = []
    for each in zip(*found, strict=True):
        for name in each[0]:
            values = np.array([statistics[name] for statistics in each])
            limit = np.quantile(values, 1 - FALSE_ALARMS / len(each[0]))
            row = {"statistic": name, "median": f"{np.median(values):.2f}", "limit": f"{limit:.2f}"}
            rows.append(row | {"in use": ct.LIMITS[name], "flagged": f"{(values > ct.LIMITS[name]).sum()} of {count}"})
    print_table(rows)


@dataclass(frozen=True)
class Trial:
    """One scan with one fault or none. Losses are in dB, against the scan with no fault and no correction."""

    loss_before: float
    loss_after: float
    trusted: bool
    corrections: str
    time: float
    """Over that with no correction."""
    errors: np.ndarray
    """Of the fitted quantity, if it was fitted."""
    stds: np.ndarray

    @classmethod
    def of(cls, setup: Setup, name: str | None, still: float) -> "Trial":
        faults = {name: setup.fault(name)} if name else {}
        scan, times = setup.scan(**faults), [time.process_time()]
        before = solved(scan, correct=False)
        times.append(time.process_time())
        after = solved(scan)
        times.append(time.process_time())
        errors = stds = np.zeros(0)
        if name and name in (fitted := {key: part[0].numpy() for key, part in after.instrument.items()}):
            errors = np.ravel(fitted[name] - _truth(setup, name, faults[name], fitted))
            stds = np.ravel(fitted[f"{name}_std"])
        assert after.verdict is not None
        assert after.corrections is not None
        losses = still - setup.psnr(before), still - setup.psnr(after)
        ratio = (times[2] - times[1]) / (times[1] - times[0])
        return cls(*losses, after.verdict[0] == "trusted", after.corrections[0], ratio, errors, stds)


def _truth(setup: Setup, name: str, fault: np.ndarray, fitted: dict[str, np.ndarray]) -> np.ndarray:
    """What the fit should report."""
    fault = fault + setup.unsteadiness().get(name, 0)
    through = setup.phantom.transmission(setup.degrees, setup.detectors, setup.axis, setup.source)
    if name == "axis":
        return np.array(setup.axis)
    if name == "zingers":
        return -np.log1p(fault / through)[tuple(fitted["zingers_at"].astype(int).T)]
    if name == "dose":
        return fault - fault.mean()
    return fault


def targets(count: int, names: list[str]) -> None:
    setups = [Setup.random(seed, 30) for seed in range(1000, 1000 + count)]
    stills = [setup.psnr(solved(setup.scan(), correct=False)) for setup in setups]
    rows: list[dict[str, object]] = []
    for name in names:
        trials = [
            Trial.of(setup, name if name in QUANTITIES else None, still)
            for setup, still in zip(setups, stills, strict=True)
        ]
        for setup, trial in zip(setups, trials, strict=True):
            losses = f"{trial.loss_before:.2f} to {trial.loss_after:.2f} dB"
            print(f"{name} {setup.seed}: {losses}, trusted {trial.trusted}. {trial.corrections}", file=sys.stderr)
        errors, stds = (np.concatenate([getattr(trial, part) for trial in trials]) for part in ("errors", "stds"))
        spoilt = [trial.trusted for trial in trials if trial.loss_after >= 3]
        rows.append(
            {
                "fault": name,
                "loss, dB": f"{np.mean([trial.loss_before for trial in trials]):.2f}",
                "corrected, dB": f"{np.mean([trial.loss_after for trial in trials]):.2f}",
                "scans corrected": f"{sum(bool(trial.corrections) for trial in trials)} of {count}",
                "trusted": sum(trial.trusted for trial in trials),
                "3 dB worse, and trusted": f"{sum(spoilt)} of {len(spoilt)}",
                "rms error": f"{np.sqrt(np.mean(errors**2)):.2g}" if len(errors) else "",
                "90% intervals hold": f"{np.mean(abs(errors) < 1.645 * stds):.2f}" if len(errors) else "",
                "time": f"{np.mean([trial.time for trial in trials]):.2f}×",
            }
        )
    print_table(rows)


def axes(count: int) -> None:
    """From 30 views over a half turn, of objects that are up to one and a half times as wide as the detector."""
    errors = []
    for seed in range(2000, 2000 + count):
        setup, rng = Setup.random(seed), np.random.default_rng(seed)
        phantom = Phantom.random(KINDS[seed % 4], setup.detectors * rng.uniform(0.45, 0.75), 2.5, rng)
        setup = replace(setup, phantom=phantom, degrees=np.arange(30) * 6.0, source=np.inf)
        scan = setup.scan()
        assert isinstance(scan.operator, Ct)
        start = (setup.detectors - 1) / 2 + scan.operator.centre_offset
        errors.append(abs(np.array([start, float(solved(scan).instrument.get("axis", start))]) - setup.axis))
    rows: list[dict[str, object]] = [
        {"axis": name, "median error": f"{np.median(each):.3f}", "largest": f"{each.max():.3f}"}
        | {"within 0.15": f"{(each < 0.15).sum()} of {count}"}
        for name, each in zip(("at import", "in the end"), np.transpose(errors), strict=True)
    ]
    print_table(rows)


def picture(path: Path) -> None:
    """A casting, with errors of a few percent in a sixth of the detectors."""
    rng = np.random.default_rng(0)
    setup = Setup(Phantom.random("casting", 60, 2, rng), np.arange(120) * 1.5, 128, 63.5, 2e4, np.inf, 0)
    scan = setup.scan(detector_gain=(rng.random(128) < 1 / 6) * rng.normal(0, 0.03, 128))
    truth, figure = setup.phantom.image(128), Figure((7.2, 2.65), layout="constrained")
    results = {"--no-correct": solved(scan, correct=False), "default": solved(scan)}
    images = {f"{name}, {setup.psnr(each):.1f} dB": each.mean[0, 0].numpy() for name, each in results.items()}
    for axes, (title, image) in zip(figure.subplots(1, 3), ({"truth": truth} | images).items(), strict=True):
        axes.imshow(image, cmap="gray", vmin=0.3 * truth.max(), vmax=1.3 * truth.max())
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    figure.savefig(path, dpi=90)
    print(results["default"].corrections, results["default"].reasons)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["limits", "targets", "axes", "picture"])
    parser.add_argument("--scans", type=int, help="200 for the limits, and otherwise 10")
    parser.add_argument("--faults", nargs="+", choices=["none", *QUANTITIES], default=["none", *QUANTITIES])
    parser.add_argument("--out", type=Path, default=Path("docs/images/rings.png"))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    if arguments.part == "limits":
        limits(arguments.scans or 200)
    elif arguments.part == "targets":
        targets(arguments.scans or 10, arguments.faults)
    elif arguments.part == "axes":
        axes(arguments.scans or 10)
    else:
        picture(arguments.out)


if __name__ == "__main__":
    main()
