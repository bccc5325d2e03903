"""The figure of a scan before it is reconstructed, in which a wrong centre, mask or coil map shows."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from injflow.io.exporters import lettering
from injflow.physics.sampling import sampling
from injflow.physics.scans import ScanBatch
from injflow.physics.specs import Ct, Mri, OperatorSpec
from injflow.physics.specs.non_cartesian import NonCartesian

_PANEL_INCHES = 3.0
_HEADING_INCHES = 0.35
_DPI = 130
_MOST_COILS = 16
_DECADES = 4
"""Of k-space's magnitude, below its peak."""


def draw_scans(name: str, scans: Sequence[tuple[int, ScanBatch, int]]) -> Figure:
    """A row for each image: its data, any mask and coil maps, and its naive reconstruction.

    An image is given by its number, a batch, and its row in that batch.
    """
    operator = scans[0][1].operator
    columns = 2 + ("mask" in operator.parts()) + ("coil_maps" in operator.parts())
    height = len(scans) * _PANEL_INCHES + _HEADING_INCHES
    figure = Figure((columns * _PANEL_INCHES, height), _DPI)
    figure.set_layout_engine("constrained", rect=(0, 0, 1, 1 - _HEADING_INCHES / height))
    heading = "  ·  ".join(filter(None, [name, operator.kind, sampling(scans[0][1])]))
    lettering.write(figure, 0.1, height - 0.1, heading, 9.5)
    for (first, *others), (number, scan, row) in zip(
        figure.subplots(len(scans), columns, squeeze=False), scans, strict=True
    ):
        _draw_data(first, scan.y[row], scan.operator.take(slice(row, row + 1)))
        first.set_title(f"Image {number}: {first.get_title()}", size=9)
        for axes, (title, image) in zip(others, _images(scan, row).items(), strict=True):
            low, high = (0, 1) if image.dtype == bool else np.percentile(image, [0, 99.8])
            axes.imshow(image, cmap="gray", vmin=low, vmax=high)
            axes.set_title(title, size=9)
            axes.set(xticks=[], yticks=[])
    return figure


def _draw_data(axes: Axes, y: np.ndarray, operator: OperatorSpec) -> None:
    axes.tick_params(labelsize=7.5)
    if isinstance(operator, Mri):
        size = np.linalg.norm(y.reshape(-1, *y.shape[-2:]).astype(float), axis=0)
        axes.imshow(np.log10((size / (size.max() or 1)).clip(10.0**-_DECADES)), cmap="gray", vmin=-_DECADES, vmax=0)
        axes.plot(size.shape[1] // 2, size.shape[0] // 2, "r+")
        axes.set_title("log k-space, and its centre")
    elif isinstance(operator, NonCartesian):
        size = np.linalg.norm(y.astype(float), axis=(0, 1))
        points = operator.array.reshape(-1, 2)
        shade = np.log10((size / (size.max() or 1)).clip(10.0**-_DECADES)).ravel()
        axes.scatter(points[:, 1], points[:, 0], 1, shade, vmin=-_DECADES, vmax=0, linewidths=0, rasterized=True)
        axes.set(title="log k-space, on its trajectory", aspect=1)
        axes.invert_yaxis()
    elif isinstance(operator, Ct):
        axes.imshow(y[0].T[operator.array.argsort()], cmap="gray", aspect="auto")
        centre = (operator.detector_count - 1) / 2 + operator.centre_offset / operator.detector_spacing
        axes.axvline(centre, color="red", linewidth=0.8)
        views = f"view, {operator.array.min():.4g}° to {operator.array.max():.4g}°"
        axes.set(title="sinogram, and the axis", xlabel="detector", ylabel=views)
    elif y.shape == operator.image_shape:
        axes.imshow(np.hstack(list(y)), cmap="gray")
        axes.set_title("measurements")
    else:
        axes.plot(y.ravel(), linewidth=0.4)
        axes.set_title("measurements")


def _images(scan: ScanBatch, row: int) -> dict[str, np.ndarray]:
    parts, found = scan.operator.take(slice(row, row + 1)).parts(), {}
    if "mask" in parts:
        found["Mask"] = parts["mask"].reshape(-1, *parts["mask"].shape[-2:])[0] != 0
    if "coil_maps" in parts:
        maps = np.abs(parts["coil_maps"]).reshape(-1, *parts["coil_maps"].shape[-2:])
        found[f"Coil maps, {min(len(maps), _MOST_COILS)} of {len(maps)}"] = _mosaic(maps[:_MOST_COILS])
    one = scan.take(slice(row, row + 1))
    y = torch.tensor(one.y / (np.abs(one.y).max() or 1), dtype=torch.float32)
    naive = one.operator.as_stored(y.new_zeros(())).naive(y)[0].numpy()
    return found | {"Naive reconstruction": np.hstack(list(naive))}


def _mosaic(images: np.ndarray) -> np.ndarray:
    columns = math.ceil(math.sqrt(len(images)))
    tiles = np.pad(images, ((0, -len(images) % columns), (0, 2), (0, 2)))
    return np.vstack([np.hstack(list(row)) for row in tiles.reshape(-1, columns, *tiles.shape[1:])])
