"""One colour, marker and name for each route, from Okabe and Ito's and Tol's sets for colour-blind readers."""

from types import MappingProxyType
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

BLUE, SKY, GREEN, ORANGE = "#0072b2", "#56b4e9", "#009e73", "#e69f00"
VERMILION, PURPLE, INDIGO, WINE = "#d55e00", "#cc79a7", "#332288", "#882255"
INK, GREY, PALE = "#333333", "#808080", "#d9d9d9"


class Look(NamedTuple):
    colour: str
    marker: str
    label: str

    @property
    def style(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker, "markersize": 4.5, "label": self.label}


METHODS = {
    "wald": Look(VERMILION, "s", "Wald (Hessian)"),
    "profile": Look(GREEN, "^", "profile"),
    "auto": Look(BLUE, "o", "default"),
    "exact": Look(BLUE, "D", "exact"),
    "rstar": Look(INDIGO, "P", "r*"),
    "calibrated": Look(INDIGO, "h", "calibrated"),
    "cluster": Look(BLUE, "8", "cluster"),
    "sandwich": Look(ORANGE, "v", "sandwich"),
    "bootstrap": Look(SKY, "X", "bootstrap"),
    "posterior": Look(PURPLE, "p", "posterior"),
    "best": Look(WINE, "*", "to quote"),
}
COLOURS = MappingProxyType(
    {method: look.colour for method, look in METHODS.items()}
    | {"hessian": VERMILION, "fit": BLUE, "data": INK, "truth": INK}
)
"""By route or method, for figures of your own that stand beside these."""

# For series that are not routes: rival estimators, criteria and chains.
SERIES = (BLUE, ORANGE, WINE, SKY, GREY, INDIGO, GREEN, PURPLE)
MARKERS = "os^DvPX"


def series_look(position: int, label: object) -> Look:
    return Look(SERIES[position % len(SERIES)], MARKERS[position % len(MARKERS)], str(label))


def method_look(method: str) -> Look:
    return METHODS.get(method) or Look(GREY, "o", str(method))


def _is_dark(ax: Axes) -> bool:
    for colour in (ax.get_facecolor(), ax.figure.get_facecolor()):
        *channels, opacity = to_rgba(colour)
        if opacity > 0.5:
            return sum(channels) < 1.5
    # Nothing is behind the panel, but light text shows that it is meant for a dark page.
    return sum(to_rgba(ax.xaxis.label.get_color())[:3]) > 1.5


def ink(ax: Axes) -> str:
    """The colour of data and true values, which stands out from this panel's background."""
    return PALE if _is_dark(ax) else INK


def wash(ax: Axes) -> str:
    """A colour close to the background's, for areas and rules."""
    return "#4d4d4d" if _is_dark(ax) else PALE


def on_white() -> Any:
    """A context with Matplotlib's default colours, for pictures on our own white pages. The user's fonts stay."""
    keys = [key for key in mpl.rcParamsDefault if "color" in key]
    return mpl.rc_context({key: mpl.rcParamsDefault[key] for key in [*keys, "savefig.transparent"]})
