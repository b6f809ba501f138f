"""Text that knows which of its pieces are calls, so that a page can set those as code."""

from collections.abc import Callable
from typing import Self, TypeAlias

from likelab.models.advice import Spellings, advice, advising

Writer: TypeAlias = str | Callable[[], str]
"""Text; or where it names a call through ``advice()``, the function that writes it."""

# Unicode reserves this for a program's own use.
FENCE = "\ufdd0"


class Sentence(str):
    pieces: list[str]
    """Prose and code in turn."""

    def __new__(cls, write: Writer) -> Self:
        sentence = super().__new__(cls, write if isinstance(write, str) else write())
        if isinstance(write, str):
            sentence.pieces = pieces_of(write)
            return sentence
        with advising(Spellings._make(FENCE + call.strip("`") + FENCE for call in advice())):
            sentence.pieces = write().split(FENCE)
        return sentence


def pieces_of(text: str) -> list[str]:
    return text.pieces if isinstance(text, Sentence) else [text]
