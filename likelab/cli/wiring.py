"""Join a command to Typer and the terminal: groups of options go in; text, messages and an exit code come out."""

import contextlib
import dataclasses
import functools
import inspect
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import typer
from typer.core import TyperCommand

from likelab.models.advice import COMMAND, advising
from likelab.models.errors import DataError, FitWarning, ModelError

NOT_OK, BAD_INPUT = 1, 2


class Outcome(NamedTuple):
    text: str
    ok: bool = True


class StrictCommand(TyperCommand):
    """Refuses an option that takes one value and is given twice, where Typer would keep the last in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple:
                ctx.fail(f"{option.opts[0]} is given {count} times. Give it once.")
        return super().parse_args(ctx, args)


def say(*messages: str) -> None:
    """Everything but the result goes to standard error."""
    for message in messages:
        print(message, file=sys.stderr)


def wired(command: Callable[..., Outcome]) -> Callable[..., None]:
    """The function that Typer calls. An argument whose type is a dataclass stands for the options in its fields."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: item.annotation for name, item in own.items() if dataclasses.is_dataclass(item.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**options: Any) -> None:
        with advising(COMMAND), _plain_errors():
            # A user's model may print, which must not spoil the JSON.
            with contextlib.redirect_stdout(sys.stderr), _plain_warnings():
                built = {name: groups[name](**{key: options.pop(key) for key in members[name]}) for name in groups}
                outcome = command(**built, **options)
            _print_result(outcome.text)
        raise typer.Exit(0 if outcome.ok else NOT_OK)

    flat = [member for name, item in own.items() for member in members.get(name, {name: item}).values()]
    run.__signature__ = inspect.Signature([item.replace(kind=item.KEYWORD_ONLY) for item in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {item.name: item.annotation for item in flat}
    return run


def _print_result(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        # Python flushes again as it exits, and would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader such as `head` may leave early, which is no fault.
        if not isinstance(error, BrokenPipeError):
            raise


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("default", FitWarning)
        warnings.showwarning = lambda message, *place, **more: say(f"Warning: {message}")
        yield


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (DataError, ModelError) as error:
        message = str(error)
    except OSError as error:
        message = (
            f"Cannot use {error.filename!r}: {error.strerror}." if error.filename else f"{error.strerror or error}."
        )
    except MemoryError:
        message = "There is not enough memory. Use fewer rows, parameters or replicates."
    else:
        return
    say(f"Error: {message}")
    raise typer.Exit(BAD_INPUT)
