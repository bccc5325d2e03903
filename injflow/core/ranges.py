"""Numbers of images as a user types them: 3, 4-11 with both ends, or 4:12 and ::2 as in Python."""

import re
from collections.abc import Iterable

from injflow.core.errors import InputError


def python_range(word: str) -> str:
    """The word, with a range such as 4-11 written as 4:12."""
    if (ends := re.fullmatch("([0-9]{1,18})-([0-9]{1,18})", word)) and int(ends[1]) <= int(ends[2]):
        return f"{ends[1]}:{int(ends[2]) + 1}"
    if not re.fullmatch("[0-9]{1,18}|[0-9]{0,18}:[0-9]{0,18}(:[1-9][0-9]{0,17})?", word):
        raise InputError(f"'{word:.40}' is neither a number from 0 nor a range, such as 10-19 or 10:20")
    return word


def as_slice(word: str) -> slice:
    first, *rest = (int(number) if number else None for number in python_range(word).split(":"))
    return slice(first, *rest) if rest else slice(first, (first or 0) + 1)


def chosen_images(images: Iterable[int | slice] | None, count: int) -> list[int]:
    """Those numbers and ranges, in order, or else all of `count` images. None may reach past the last."""
    chosen: list[int] = []
    for item in [slice(None)] if images is None else images:
        part = item if isinstance(item, slice) else slice(item, item + 1)
        if not range(count)[part] or (part.start or 0) < 0 or (part.stop or 0) > count:
            chosen = []
            break
        chosen += range(count)[part]
    if not chosen:
        raise InputError(f"it has {count} image{'s' * (count > 1)}, so --images takes numbers from 0 to {count - 1}.")
    return chosen
