"""A small picture of what a run made, for its page in Prefect."""

import io
import tempfile
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from injflow.core.devices import choose_device
from injflow.core.settings import ReconstructSettings
from injflow.io.exporters.page import draw_page
from injflow.io.storage.access import derived_from
from injflow.io.storage.measurement import load_companions, load_measurements, measurement_layout
from injflow.io.storage.prior import read_prior
from injflow.io.storage.result import read_result, write_result
from injflow.jobs.solve import Models, solve

_FIRST = slice(0, 3)
_SAMPLES = 8


def of_result(path: Path) -> bytes:
    """A PNG of the result's first images."""
    return _png(draw_page(read_result(path, _FIRST)))


def of_prior(path: Path) -> bytes:
    """Points F(z) of the manifold, on one grey scale. An image's channels stand side by side."""
    flow = read_prior(path).flow
    with torch.no_grad():
        samples = flow(torch.randn(_SAMPLES, flow.latent_dim, generator=torch.Generator().manual_seed(0))).numpy()
    low, high = np.percentile(samples, [0.5, 99.5])
    figure = Figure((8, 4), layout="constrained")
    grid = figure.subplots(2, _SAMPLES // 2)
    for panel, sample in zip(grid.flat, samples, strict=True):
        shown = panel.imshow(np.hstack(sample), cmap="gray", vmin=low, vmax=high)
        panel.set_axis_off()
    figure.colorbar(shown, ax=grid)
    return _png(figure)


def of_models(measurements: Path, models: Models, device: str) -> bytes:
    """A PNG of the file's first images, as these models reconstruct them."""
    settings, measured = ReconstructSettings(), load_measurements(measurements, _FIRST)
    companions = load_companions(measurements, *measurement_layout(measurements), _FIRST)
    posterior = solve(measurements, measured, models, settings, choose_device(device))
    arrays = [posterior.arrays()]
    with derived_from(measurements), tempfile.TemporaryDirectory() as folder:
        write_result(Path(folder, "result.h5"), arrays, len(measured.y), settings.level, companions, {})
        return of_result(Path(folder, "result.h5"))


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=80)
    return content.getvalue()
