"""One colour, marker and name for each route, from Okabe and Ito's and Tol's sets for colour-blind readers."""

from types import MappingProxyType
from typing import Any, NamedTuple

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
    "sandwich": Look(ORANGE, "v", "sandwich"),
    "bootstrap": Look(SKY, "X", "bootstrap"),
    "posterior": Look(PURPLE, "p", "posterior"),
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
