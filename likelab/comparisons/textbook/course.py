"""Running every lesson, and writing its pictures and the page of its claims."""

import io
import os
from pathlib import Path
from typing import Any

import pandas as pd

import likelab as lk
from likelab.comparisons.outputs import render, write_whole
from likelab.comparisons.plot.drawing.palette import on_white
from likelab.comparisons.textbook import curvature, flexibility, gaussian, polynomial
from likelab.comparisons.textbook.records import STANDARD_ERRORS, Claim, Picture
from likelab.inference.display import number
from likelab.inference.runtime.progress import progress
from likelab.models.limits import whole_number

LESSONS = {
    "The Gaussian and its moments": gaussian.moments,
    "The Gaussian's likelihood and its maximum": gaussian.likelihood,
    "Samples of two points": gaussian.two_points,
    "The bias of the variance": gaussian.variance_bias,
    "The polynomial's likelihood and its maximum": polynomial.least_squares,
    "The Olympic 100 m": polynomial.olympics,
    "How the weights and predictions vary": polynomial.sampling,
    "The bias of the noise's variance": polynomial.noise_bias,
    "Predicting across a gap": flexibility.bands,
    "Noise and curvature": curvature.sharpness,
    "Overfitting": flexibility.overfitting,
}
DOTS_AN_INCH = 150


def reproduce(out_dir: str | os.PathLike[str], seed: int = 0) -> pd.DataFrame:
    """Check every claim, and write twelve PNG figures and ``index.html`` into ``out_dir``, which is made if need be.

    Returns a row a claim: ``section, claim, theory, measured, tolerance, checked_by, passed``.
    """
    seed, folder = whole_number("seed", seed, 0, 2**63), Path(out_dir).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    sections, rows = [], []
    files: dict[str, bytes] = {}
    with on_white(), progress("Reproducing the textbook", len(LESSONS)) as advance:
        for title, lesson in LESSONS.items():
            advance(0, title)
            items = list(lesson(seed))
            claims = [item for item in items if isinstance(item, Claim)]
            pictures = {f"{item.number:02}-{item.name}.png": item for item in items if isinstance(item, Picture)}
            files |= {name: _png(picture) for name, picture in pictures.items()}
            rows += [{"section": title, **claim._asdict(), "passed": claim.passed} for claim in claims]
            sections.append({"title": title, "claims": list(map(_shown, claims)), "pictures": pictures})
            advance(1)
    table = pd.DataFrame(rows)
    page = render(
        "textbook.html",
        title="Maximum likelihood: the textbook results, reproduced",
        sections=sections,
        count=len(table),
        failed=list(table.loc[~table["passed"], "claim"]),
        standard_errors=STANDARD_ERRORS,
        seed=seed,
        version=lk.__version__,
    )
    # Nothing is written until all is done, so an interrupted run does not mix its figures with an earlier page.
    for name, content in [*files.items(), ("index.html", page.encode())]:
        write_whole(folder / name, content)
    return table


def _png(picture: Picture) -> bytes:
    picture.figure.savefig(content := io.BytesIO(), format="png", dpi=DOTS_AN_INCH)
    return content.getvalue()


def _shown(claim: Claim) -> dict[str, Any]:
    """The numbers as text, with the digits that the tolerance calls for."""
    theory, measured = (number(value, 100 * claim.tolerance, digits=4) for value in (claim.theory, claim.measured))
    numbers = {"theory": theory, "measured": measured, "tolerance": number(claim.tolerance, digits=2)}
    return claim._asdict() | numbers | {"passed": claim.passed}
