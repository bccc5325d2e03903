"""A result's images, back on the axes that their scan had: slices or planes, and then echoes, frames and the like."""

import numpy as np

from injflow.io.exporters.selection import Selection


def arranged(chosen: Selection) -> tuple[list[str], np.ndarray]:
    """The axes' names, and the place in the selection of the image at each point of them. The first axis is of space.

    Images that do not fill such a grid are one list of slices.
    """
    indices, places = [info.index for info in chosen.info], np.arange(len(chosen.rows))
    if not indices or any(index.keys() != indices[0].keys() for index in indices):
        return ["slice"], places
    space = "plane" if "plane" in indices[0] else "slice"
    values = {name: dict.fromkeys(index.get(name, 0) for index in indices) for name in (space, *indices[0])}
    ranks = {name: {value: rank for rank, value in enumerate(each)} for name, each in values.items()}
    names = [name for name in ranks if name == space or len(ranks[name]) > 1]
    shape = [len(ranks[name]) for name in names]
    if np.prod(shape, dtype=float) != len(places):
        return ["slice"], places
    grid = np.full(shape, -1)
    grid[tuple([ranks[name][index.get(name, 0)] for index in indices] for name in names)] = places
    return (names, grid) if grid.min() == 0 else (["slice"], places)


def volumes(chosen: Selection) -> list[Selection]:
    """One selection for each echo, frame and so on. The first of those axes varies fastest."""
    grid = arranged(chosen)[1]
    return [chosen.part(places) for places in grid.reshape(len(grid), -1, order="F").T]
