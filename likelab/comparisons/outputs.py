"""Results on their way out: strict JSON, HTML from templates, and files that are replaced whole or not at all."""

import functools
import json
import math
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from likelab.models.errors import DataError


def strict_json(value: Any) -> str:
    """JSON that any parser takes: NaN is ``null``, and infinity is ``"inf"`` or ``"-inf"``."""
    return json.dumps(_plain(value), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    # The command imports this file to check --out, which must not wait for NumPy.
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


@functools.cache
def _templates() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("likelab.comparisons")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )


def render(template: str, **context: Any) -> str:
    """Fill a page from ``templates/``. Every value is escaped."""
    return _templates().get_template(template).render(context)


def report_format(path: str | os.PathLike[str]) -> str:
    """``"html"`` or ``"json"``, by the name's ending. A name that promises another format is refused."""
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"A report is saved under a file's name, such as 'report.html', not {type(path).__name__}.")
    suffix = Path(path).suffix.lower()
    if suffix not in ("", ".html", ".htm", ".json"):
        advice = " For a PDF, print the page from a browser." if suffix == ".pdf" else ""
        raise DataError(f"A report is HTML or JSON, so end {os.fspath(path)!r} in .html or .json.{advice}")
    return "json" if suffix == ".json" else "html"


def write_whole(path: str | os.PathLike[str], content: str | bytes) -> Path:
    """Write beside the target and then rename, so that a failure leaves an earlier file as it was."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".likelab-{secrets.token_hex(4)}.tmp")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        if target.exists():
            # A report that was kept private stays so.
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        if draft.exists():
            draft.unlink()
    return target
