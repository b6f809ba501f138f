"""Users' names on a plot, as they were typed: not as mathematics, in a font that has them, and within the page."""

import functools
import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axes import Axes

INCHES_A_LETTER = 0.09


def as_typed(*texts: str) -> dict[str, Any]:
    """The text properties for these texts. Dollar signs in a column's name are not mathematics."""
    style: dict[str, Any] = {"parse_math": False, "usetex": False}
    if unusual := sorted({letter for letter in "".join(texts) if not letter.isascii()}):
        usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
        lacking = [letter for letter in unusual if not usual.get_char_index(ord(letter))]
        if others := dict.fromkeys(filter(None, map(_family_with, lacking))):
            style["fontfamily"] = [*mpl.rcParams["font.family"], *others]
    return style


@functools.cache
def _family_with(letter: str) -> str | None:
    for font in font_manager.fontManager.ttflist:
        # The Last Resort font has a box for every letter.
        if font.style != "normal" or font.name.startswith("Last Resort"):
            continue
        try:
            if font_manager.get_font(font.fname).get_char_index(ord(letter)):
                return font.name
        except (OSError, RuntimeError):
            # Matplotlib's list of fonts can outlive a font's file.
            continue
    return None


def label(ax: Axes, x: str | None = None, y: str | None = None) -> None:
    """Set the axis labels. One that is longer than its panel goes on several lines."""
    cell = ax.get_subplotspec()
    rows, columns = cell.get_gridspec().get_geometry() if cell else (1, 1)
    room = (ax.figure.bbox.width / columns, ax.figure.bbox.height / rows)
    for axis, text, pixels in zip((ax.xaxis, ax.yaxis), (x, y), room, strict=True):
        if text is not None:
            letters = max(int(1.1 * pixels / ax.figure.dpi / INCHES_A_LETTER), 24)
            axis.set_label_text(textwrap.fill(text, letters) if len(text) > letters else text, **as_typed(text))


def name_rows(ax: Axes, names: Iterable[object]) -> None:
    """Label the heights 0, 1, ... from the top down."""
    texts = [str(name) for name in names]
    ax.set_yticks(range(len(texts)), texts, **as_typed(*texts))
    ax.set_ylim(len(texts) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def percent(level: float) -> str:
    return f"{100 * level:g}%"
