"""What a file or folder of images holds, found without keeping the images."""

import math
from collections import Counter
from typing import Any

import numpy as np

from injflow.core.errors import dimensions
from injflow.io.readers import assembly
from injflow.io.readers.source import Source

_SIZES_NAMED = 8


def summarise(sources: list[Source]) -> dict[str, Any]:
    """The count, sizes, formats and range of the images, which may be of mixed sizes."""
    count = assembly.checked_count(sources)
    channels = assembly.common_channels(sources)
    sizes: Counter[tuple[int, ...]] = Counter()
    forms: Counter[str] = Counter()
    least, most, total, values_seen = math.inf, -math.inf, 0.0, 0
    for source in sources:
        forms[source.form] += source.count
        first = 0
        for block in assembly.checked_blocks(source):
            values = assembly.physical(block[:, :channels], source, first)
            sizes[values.shape[2:]] += len(values)
            least, most = min(least, float(values.min())), max(most, float(values.max()))
            total += float(values.sum(dtype=np.float64)) * channels / values.shape[1]
            values_seen += values.size * channels // values.shape[1]
            first += len(values)
    subjects = assembly.subjects_of(sources)
    facts: dict[str, Any] = {
        "images": count,
        "image_shape": [channels, *next(iter(sizes))] if len(sizes) == 1 else None,
        "subjects": None if subjects is None else int(subjects.max()) + 1,
        "values": {"min": _rounded(least), "max": _rounded(most), "mean": _rounded(total / values_seen)},
        "formats": dict(forms),
    }
    if len(sizes) > 1:
        facts["commonest_sizes"] = {dimensions(sides): number for sides, number in sizes.most_common(_SIZES_NAMED)}
    if placed := [source.affines for source in sources if source.affines is not None]:
        pixel = np.linalg.norm(np.concatenate(placed)[:, :3, :2], axis=1)
        facts["pixel_mm"] = {"min": _rounded(pixel.min()), "max": _rounded(pixel.max())}
    return facts


def _rounded(value: float) -> float:
    return float(f"{value:.7g}")
