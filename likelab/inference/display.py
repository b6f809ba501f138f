"""Results as they print in a terminal or a notebook."""

import html
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from likelab.inference.results import Fit, Fits

WIDTH = 100
# A terminal would obey these in a column's name, and not show them.
CONTROLS = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if chr(code) != "\n"}
STDERR_METHODS = {
    "least-squares": "least-squares, RSS / (N - D) * inv(J'J)",
    "hessian": "hessian, the inverse of the observed information",
    "fisher": "fisher, the inverse of the expected information",
}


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


def fit_title(fit: "Fit") -> str:
    design = fit.problem.design
    against = f" against {', '.join(design.columns)}" if 0 < len(design.columns) < 6 else ""
    return f"{fit.model!r} of {design.y_name}{against}, {fit.n:,} rows"


def fit_summary(fit: "Fit") -> Summary:
    estimate, stderr = fit.estimate, fit.stderr
    table = pd.DataFrame(
        {"estimate": list(map(number, estimate, stderr)), "stderr": [number(error, digits=4) for error in stderr]},
        estimate.index,
    )
    lines = [f"stderr: {STDERR_METHODS[fit.stderr_method]}"]
    if fit.problem.free_noise:
        kind = "Firth's estimate" if fit.method == "firth" else "sqrt(RSS / N)"
        lines.append(f"{fit.model.noise} is {kind}; residual_sd, sqrt(RSS / (N - D)), is {number(fit.residual_sd)}")
    if math.isfinite(fit.chi2):
        lines.append(f"chi2: {number(fit.chi2)} on {fit.dof:,} degrees of freedom, p = {number(fit.pvalue, digits=3)}")
    criteria = "" if fit.method == "firth" else f", AIC {number(fit.aic)}, BIC {number(fit.bic)}"
    lines += [f"log-likelihood: {number(fit.loglik)}{criteria}", *fit.problem.design.date_notes]
    lines.append(
        f"status: {fit.status}" + (f". {fit.message}" if fit.status != "ok" or fit.fitted.solution.blame.any() else "")
    )
    return Summary(f"{fit_title(fit)}, by the {fit.method} route", [table, *lines])


def fits_summary(fits: "Fits") -> Summary:
    good = fits.status == "ok"
    columns = {
        "mean": fits.estimate[good].mean(),
        "sd": fits.estimate[good].std(),
        "mean_stderr": fits.stderr[good].mean(),
    }
    lines = [
        f"stderr: {STDERR_METHODS[fits.stderr_method]}",
        f"status: {counted(fits.status)}; the table has those that are ok",
    ]
    return Summary(f"{len(fits):,} fits of {fits.model!r}", [pd.DataFrame(columns), *lines])
