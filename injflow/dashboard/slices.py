"""One slice of a result, as the viewer reads it. The browser does the windowing, zooming and colouring.

The bytes are a little-endian uint32, that many bytes of JSON, and then each map's planes as float32, row by row.
"""

import json
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np

from injflow.core.errors import InputError
from injflow.core.verdict import TRUSTED
from injflow.dashboard.address import View
from injflow.dashboard.results import ResultFile
from injflow.dashboard.triage import TRUSTED_IN_WORDS, Summary, verdict_style

_ORDER = ("naive", "mean", "std", "error", "inferred", "phase")
_TOP_PERCENTILE = 99.5
"""Where a scale ends, so that a few extreme pixels do not leave the rest dark."""


@dataclass(frozen=True)
class Map:
    """One panel's content."""

    key: str
    title: str
    scale: Literal["grey", "spread", "signed", "phase"] = "grey"
    planes: list[np.ndarray] = field(default_factory=list)
    """One (H, W) array, or three for colour. With none, the title says why."""


def encode(result: ResultFile, summary: Summary, view: View) -> bytes:
    """The slice, channel and draw that `view` names, with its verdict. A slice past the end has no maps."""
    index = view.slice or 0
    if view.channel >= result.shape[1]:
        raise InputError(f"it has no channel {view.channel}.")
    facts: dict[str, Any] = {"name": view.name, "label": "", "badges": [(f"has no slice {index}", "concern")]}
    maps = []
    if index < result.count:
        maps = list(_maps(result, index, view))
        facts |= _caption(summary, index) | {"aspect": result.pixel_aspect(index)}
    header = json.dumps(facts | {"maps": [_described(each) for each in maps]}).encode()
    # A Float32Array must start at a multiple of four bytes.
    header += b" " * (-len(header) % 4)
    planes = (np.asarray(plane, "<f4").tobytes() for each in maps for plane in each.planes)
    return b"".join([struct.pack("<I", len(header)), header, *planes])


def _caption(summary: Summary, index: int) -> dict[str, Any]:
    verdict = summary.verdicts[index]
    concerns = [(concern, "concern") for concern in summary.concerns(index)]
    label = f"slice {index}"
    return {
        "label": f"{label}: {summary.names[index]}" if summary.names and summary.names[index] != label else label,
        "badges": [(verdict, verdict_style(verdict)), *concerns, (summary.intervals, "")],
        "reasons": summary.reasons[index] and f"{verdict.capitalize()}: {summary.reasons[index]}",
        "corrections": summary.corrections[index],
        "meaning": TRUSTED_IN_WORDS if verdict == TRUSTED else "",
    }


def _maps(result: ResultFile, index: int, view: View) -> Iterator[Map]:
    channel, count = view.channel, result.draw_count

    def picture(key: str, title: str, read: Callable[[int], np.ndarray]) -> Map:
        channels = range(3) if view.colour and result.shape[1] == 3 else [channel]
        return Map(key, title, planes=[read(each) for each in channels])

    yield picture("naive", "Naive reconstruction", partial(result.plane, "naive", index))
    if 0 < view.draw <= count:
        yield picture("mean", f"Draw {view.draw} of {count}", partial(result.draw, view.draw - 1, index))
    else:
        title = "Estimate" if not count else f"Posterior mean (no draw {view.draw})" if view.draw else "Posterior mean"
        yield picture("mean", title, partial(result.plane, "mean", index))
    if count:
        yield Map("std", "Uncertainty (std)", "spread", [result.plane("std", index, channel)])
    else:
        yield Map("std", "A point estimate has no uncertainty", "spread")
    if (truth := result.truth(index, channel)) is not None:
        yield Map("error", "Error |mean − truth|", "spread", [np.abs(result.plane("mean", index, channel) - truth)])
    if "inferred" in result.maps:
        yield Map("inferred", "Inferred, not measured", "signed", [result.plane("inferred", index, channel)])
    if "phase" in result.maps:
        yield Map("phase", "Phase (radians)", "phase", [result.plane("phase", index, channel)])


def _described(each: Map) -> dict[str, Any]:
    known = [np.isfinite(plane) for plane in each.planes]
    title, top = each.title, 0.0
    if unknown := np.count_nonzero(~np.all(known, 0)):
        title += f" ({unknown:,} NaN, in green)"
    if each.scale in ("spread", "signed") and np.any(known):
        sizes = np.abs(each.planes[0][known[0]])
        top = float(np.percentile(sizes, _TOP_PERCENTILE) or sizes.max())
    order = _ORDER.index(each.key)
    return {"key": each.key, "order": order, "title": title, "scale": each.scale, "top": top, "planes": len(known)}
