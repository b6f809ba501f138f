"""Results as they print in a terminal or a notebook."""

import html
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

WIDTH = 100
# A terminal would obey these in a column's name, and not show them.
CONTROLS = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if chr(code) != "\n"}


def number(value: float, error: float = math.nan, digits: int = 6) -> str:
    """``value`` to ``digits`` figures, or to more if its error is so small that it needs them."""
    if math.isfinite(value) and value and 0 < error < math.inf:
        digits = min(max(digits, math.floor(math.log10(abs(value)) - math.log10(error)) + 4), 17)
    return "NaN" if math.isnan(value) else f"{value:.{digits}g}"


def counted(status: pd.Series) -> str:
    """ "9,990 ok, 10 unbounded"."""
    return ", ".join(f"{count:,} {name}" for name, count in status.value_counts().items() if count)


@dataclass(frozen=True)
class Summary:
    """A title, then tables and sentences."""

    title: str
    parts: Sequence[pd.DataFrame | str]

    def text(self) -> str:
        def shown(part: pd.DataFrame | str) -> str:
            if isinstance(part, str):
                return textwrap.fill(part, WIDTH, subsequent_indent="  ", break_on_hyphens=False)
            return f"\n{part.to_string(float_format=lambda value: number(value, digits=5))}\n"

        return "\n".join([self.title, *map(shown, self.parts)]).replace("\n\n\n", "\n\n").rstrip().translate(CONTROLS)

    def html(self) -> str:
        def shown(part: pd.DataFrame | str) -> str:
            if isinstance(part, str):
                return f"<p>{html.escape(part)}</p>"
            return part.to_html(float_format=lambda value: number(value, digits=5), border=0)

        # The classes keep MathJax from reading a column name's dollar signs as mathematics.
        body = "".join(map(shown, self.parts))
        return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>{body}</div>'
