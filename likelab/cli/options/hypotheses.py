"""--test: likelihood-ratio tests of values, of a formula's terms, or of whether groups share a parameter."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import likelab as lk
from likelab.cli import values
from likelab.cli.options.models import ModelOptions, column_and_names
from likelab.models.errors import ModelError

if TYPE_CHECKING:
    from likelab.inference.results import Fit

SHARED = "shared:"

Null = dict[str, float | list[float]] | ModelOptions | None
"""Values by name, a smaller model, or None for each term of a formula."""


def read_nulls(texts: Sequence[str] | None, model: ModelOptions) -> dict[str, Null]:
    return {text: _null(text.strip(), model) for text in texts or ()}


def _null(text: str, model: ModelOptions) -> Null:
    if text == "terms":
        return None
    if not text.startswith(SHARED):
        if "=" not in text:
            raise ModelError(f"--test takes values as in k=0.05, or terms, or {SHARED}k; not {text!r}.")
        return values.by_name("--test", [text], values.number_or_list)
    shared = values.items([text.removeprefix(SHARED)])
    copies = [column_and_names("--by", own) for own in model.by or ()]
    if unknown := [name for name in shared if not any(name in names for _, names in copies)]:
        raise ModelError(f"--test {text} needs a copy of {unknown[0]!r} for each group, from --by.")
    kept = [(column, [name for name in names if name not in shared]) for column, names in copies]
    return dataclasses.replace(
        model, derive=None, by=[f"{column}:{','.join(names)}" for column, names in kept if names]
    )


def tested(
    fit: "Fit", nulls: dict[str, Null], refit: Callable[[ModelOptions], "Fit"], seed: int
) -> dict[str, dict[str, Any]]:
    """The statistic, df, pvalue and method of each test, by its text or its term."""
    rows: dict[str, dict[str, Any]] = {}
    for text, null in nulls.items():
        found = lk.lr_test(fit, refit(null) if isinstance(null, ModelOptions) else null, seed=seed)
        rows |= found.to_dict("index") if null is None else {text: dataclasses.asdict(found)}
    return rows
