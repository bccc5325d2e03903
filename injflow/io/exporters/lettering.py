"""A user's text in a figure, in whatever script it is written."""

import logging
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

log = logging.getLogger(__name__)

_USUAL = "DejaVu Sans"


def write(figure: Figure, x: float, y: float, text: str, size: float, colour: str = "black") -> Text:
    """One line, whose top left corner is at (x, y) inches. It is never read as TeX.

    A character that no installed font has is written as its code, such as \\u4e2d.
    """
    fonts = {letter: _font_with(letter) for letter in text}
    if None in fonts.values():
        log.warning("No installed font has every character of a name, so some are shown as codes. Noto's fonts have.")
    shown = "".join(letter if fonts[letter] else letter.encode("unicode_escape").decode() for letter in text)
    families = list(dict.fromkeys([_USUAL, *filter(None, fonts.values())]))
    style = {"size": size, "color": colour, "family": families, "va": "top", "parse_math": False}
    return figure.text(x, y, shown, style, transform=figure.dpi_scale_trans)


@cache
def _font_with(letter: str) -> str | None:
    """The name of a font that draws it. matplotlib's "Last Resort" has a box for every character."""
    if not letter.isprintable():
        return None
    plain = [font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400]
    for font in sorted(plain, key=lambda font: (font.name != _USUAL, font.name)):
        if not font.name.startswith("Last Resort") and font_manager.get_font(font.fname).get_char_index(ord(letter)):
            return font.name
    return None
