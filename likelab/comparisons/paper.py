"""A fit's estimates and intervals as a table for a paper, in Markdown or LaTeX."""

import decimal
import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import pandas as pd

from likelab.inference.display import CONTROLS
from likelab.inference.resampling.bootstrap import REPLICATES
from likelab.inference.results import Fit
from likelab.inference.uncertainty import intervals
from likelab.models.limits import one_of

ERROR_DIGITS, DIGITS_WITH_NO_ERROR = 2, 4
# An end this many times as far from the estimate as the other has digits of its own.
LOPSIDED = 1000
METHODS = {
    "exact": "the t, normal or chi-square distribution of the estimate",
    "rstar": "the modified signed likelihood root r*",
    "profile": "the profile likelihood",
    "wald": "the normal approximation at the estimate",
    "sandwich": "the sandwich covariance",
    "bootstrap": "a parametric bootstrap",
    "calibrated": "the signed likelihood root, calibrated by simulation",
}
# Wide enough for any float64, whatever context the user has set.
_EXACT = decimal.Context(prec=1000, rounding=decimal.ROUND_HALF_EVEN)


class Markdown:
    infinity, plus_minus, power, offsets, maths = "∞", "{} ± {}", "{}e{}", "{} +{} / -{}", "{}"

    def text(self, text: str) -> str:
        # GitHub also makes links of bare addresses, and mathematics of dollar signs.
        escaped = re.sub(r"[\\`*_{}\[\]#!|~^$@:]|(?<=www)\.", r"\\\g<0>", text, flags=re.IGNORECASE)
        return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    def page(self, rows: Sequence[Sequence[str]], note: str) -> str:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rule = [":".ljust(width, "-") for width in widths]
        lines = [" | ".join(map(str.ljust, row, widths)) for row in [rows[0], rule, *rows[1:]]]
        return "".join(f"| {line} |\n" for line in lines) + f"\n{note}"


class Latex:
    infinity, plus_minus, offsets, maths = r"\infty", r"{} \pm {}", "{{{}}}^{{+{}}}_{{-{}}}", "${}$"
    power = r"{} \times 10^{{{}}}"

    def text(self, text: str) -> str:
        return re.sub(r"-(?=-)", "-{}", "".join(map(_in_latex, text)))

    def page(self, rows: Sequence[Sequence[str]], note: str) -> str:
        head, *body = (" & ".join(row) + r" \\" for row in rows)
        # The extra space keeps one row's lower error clear of the next row's upper one.
        spaced = [f"{line}[2pt]" for line in body]
        return "\n".join(
            [r"\begin{tabular}{llll}", r"\hline", head, r"\hline", *spaced, r"\hline", r"\end{tabular}", "", note]
        )


FORMATS: dict[str, Markdown | Latex] = {"markdown": Markdown(), "latex": Latex()}
_LATEX = (
    {mark: f"\\{mark}" for mark in "#$%&_{}"}
    # After the \\ that ends a row, [ and * would be read as its options.
    | {mark: f"{{{mark}}}" for mark in "[]*"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
)


def _in_latex(character: str) -> str:
    # pdfLaTeX has Greek only in mathematics, and only the letters that differ from Latin ones.
    if character in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ":
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.title() if character.isupper() else name}$"
    return _LATEX.get(character, character)


def table(
    fit: Fit,
    format: str = "markdown",
    *,
    level: float = 0.95,
    method: str = "auto",
    replicates: int = REPLICATES,
    seed: int = 0,
) -> str:
    """The estimates and their intervals as text for a paper, rounded to two digits of the error.

    Parameters
    ----------
    fit
        The result of ``lk.fit``.
    format
        ``markdown``, or ``latex`` for a ``tabular`` that needs no package.
    level
        The confidence level. The errors reach the ends of this interval, so 0.6827 gives "one sigma" errors.
    method, replicates, seed
        As in ``lk.intervals``.

    Returns
    -------
    str
        A row for each parameter and quantity, then a note that names the methods, and the status if it is not ``ok``.
        An end that does not exist is infinity, and one that could not be computed is a question mark.

    Raises
    ------
    ModelError
        If the format or the method is unknown, or the method does not apply to this fit.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> print(lk.table(fit).splitlines()[3])
    | w1        | -0.0133 ± 0.0025      | [-0.0157, -0.0108] | exact  |
    """
    one_of("format", format, tuple(FORMATS))
    return typeset(fit, intervals(fit, level=level, method=method, replicates=replicates, seed=seed), level, format)


def typeset(fit: Fit, found: pd.DataFrame, level: float, format: str) -> str:
    """Write out a frame from ``intervals``."""
    style, interval = FORMATS[format], f"{100 * float(level):.10g}% interval"

    def text(words: object) -> str:
        return style.text(str(words).translate(CONTROLS).replace("\n", " "))

    rows = [["Parameter", "Estimate", text(interval), "Method"]]
    for name, row in zip(found.index, found.itertuples(), strict=True):
        rows.append([text(name), *_cells(row.estimate, row.lower, row.upper, style), text(row.method)])
    notes = [f"The errors reach the ends of the {interval}."]
    notes += [f"The method {name} uses {METHODS[name]}." for name in dict.fromkeys(found["method"]) if name in METHODS]
    if found[["estimate", "lower", "upper"]].isna().any(axis=None):
        notes.append("A question mark is a value that could not be computed.")
    if fit.method not in ("analytic", "autodiff"):
        notes.append(f"The estimates are by the {fit.method} method.")
    if fit.status != "ok":
        notes.append(f"The fit's status is {fit.status}.")
    return style.page(rows, text(" ".join([*notes, *fit.problem.design.date_notes])))


def _cells(estimate: float, lower: float, upper: float, style: Markdown | Latex) -> tuple[str, str]:
    """The estimate with its errors, and the interval."""
    down, up = estimate - lower, upper - estimate
    # The nearer end sets the digits, unless it is the estimate itself, as at a bound.
    error = min((abs(each) for each in (down, up) if 1e-15 * abs(estimate) < abs(each) < math.inf), default=None)

    def shown(value: float, distance: float = 0.0) -> str:
        own = abs(distance) if error and LOPSIDED * error < abs(distance) < math.inf else error
        place = _last_place(own, ERROR_DIGITS) if own else _last_place(value, DIGITS_WITH_NO_ERROR)
        if distance and 0 < abs(value) <= 10.0**place / 2:
            # On which side of 0 an end lies matters to a reader.
            place = _last_place(value, 1)
        return _number(value, place, style)

    centre, above, below = shown(estimate), shown(up, up), shown(down, down)
    # A percentile interval need not hold the estimate, and an infinite estimate is no distance from anything.
    if math.isfinite(estimate) and not (down < 0 or up < 0):
        centre = (
            style.plus_minus.format(centre, above) if above == below else style.offsets.format(centre, above, below)
        )
    return style.maths.format(centre), style.maths.format(f"[{shown(lower, down)}, {shown(upper, up)}]")


def _last_place(value: float, digits: int) -> int:
    """The power of ten of the last of so many significant digits, after rounding: 0.0996 becomes 0.10."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2] or 0) - digits + 1


def _number(value: float, place: int, style: Markdown | Latex) -> str:
    """``value`` rounded to a multiple of ``10**place``."""
    if not math.isfinite(value):
        return "?" if math.isnan(value) else "-" * bool(value < 0) + style.infinity
    rounded = Decimal(repr(float(value))).quantize(Decimal(f"1e{place}"), context=_EXACT)
    size = rounded.adjusted()
    if not rounded:
        return f"{rounded.copy_abs():f}" if value and size >= -5 else "0"
    if size < -5 or (size > 5 and place > 0):
        return style.power.format(f"{rounded.scaleb(-size, _EXACT):f}", size)
    return f"{rounded:f}"
