"""A formula's text in, its terms out, in the notation of Wilkinson and Rogers (1973) with lme4's bars.

``formulae`` builds the syntax tree, from tokens that are checked here first. Its own expansion is not used: that drops
whatever follows a complete expression, counts ``a:b`` and ``b:a`` as two terms, and forgets which effects share a bar.
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from formulae.expr import Assign, Binary, Call, Grouping, Literal, QuotedName, Unary, Variable
from formulae.parser import ParseError, Parser
from formulae.scanner import Scanner
from formulae.token import Token

from likelab.models.errors import ModelError
from likelab.models.kinds.formulas.variables import CALLS, FormulaVariable, callee, text_of, variable_of
from likelab.models.limits import MAX_FORMULA_LENGTH, MAX_PARAMETERS

Product = tuple[str, ...]
"""A term, as the names of the variables that it multiplies. The intercept is ``()``."""

_TOKEN = re.compile(
    r"""\s*(?:(?P<NUMBER>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<IDENTIFIER>[^\W\d][\w.]*)
    |(?P<BQNAME>`[^`]+`)|(?P<STRING>"[^"]*"|'[^']*')|(?P<sign>\*\*|\|\||[<>=!]=|[-+*/:^|~(){},<>=])|(?P<other>\S))""",
    re.VERBOSE,
)
_TRUTHS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_HINTS = {".": " Name each column.", "[": " To say which label is a success, use categories=."}


class Bar(NamedTuple):
    """``(effects | grouping)``: effects that vary together among the levels of one grouping."""

    effects: tuple[Product, ...]
    grouping: Product


@dataclasses.dataclass(frozen=True, eq=False)
class Formula:
    text: str
    response: FormulaVariable | None
    terms: tuple[Product, ...]
    offsets: tuple[str, ...]
    bars: tuple[Bar, ...]
    variables: dict[str, FormulaVariable]
    """Those on the right, by name."""


def parse(text: str) -> Formula:
    """Raises ``ModelError`` for anything but columns, numbers, labels, operators and the functions in ``CALLS``."""
    if not isinstance(text, str):
        raise ModelError(f"A formula is text, such as 'y ~ a * b', not {text!r:.80}.")
    if len(text) > MAX_FORMULA_LENGTH:
        raise ModelError(f"The formula has {len(text):,} characters, and the limit is {MAX_FORMULA_LENGTH:,}.")
    tokens = _tokens(text)
    tildes = [place for place, token in enumerate(tokens) if token.kind == "TILDE"]
    if len(tildes) != 1:
        raise ModelError(f"A formula has one '~', as in 'y ~ a * b', but {text!r:.200} has {len(tildes)}.")
    left, right = tokens[: tildes[0]], tokens[tildes[0] + 1 :]
    try:
        return _Expansion().formula(text, _response(_tree(left)) if left else None, _tree(right))
    except RecursionError:
        raise ModelError("The formula is nested too deeply to be read.") from None


def _tokens(text: str) -> list[Token]:
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text.rstrip()):
        kind, piece = str(match.lastgroup), match.group().strip()
        if kind == "other":
            raise ModelError(
                f"The formula cannot hold {piece!r}, at character {match.end()}."
                + _HINTS.get(piece, " Put a column's name in backquotes if it has spaces or signs.")
            )
        if piece == "(" and tokens and tokens[-1].kind == "IDENTIFIER" and tokens[-1].lexeme not in CALLS:
            known = ", ".join(name for name in CALLS if "." not in name)
            hint = " For successes out of a number, use trials=." if tokens[-1].lexeme in ("cbind", "prop") else ""
            raise ModelError(f"A formula cannot call '{tokens[-1].lexeme}'.{hint} Its functions are {known}.")
        if kind == "sign":
            piece = "**" if piece == "^" else piece
            tokens.append(Token(Scanner(piece).scan(add_intercept=False)[0].kind, piece))
        elif kind == "NUMBER":
            tokens.append(Token(kind, piece, int(piece) if piece.isdigit() and len(piece) < 16 else float(piece)))
        elif piece in _TRUTHS:
            tokens.append(Token("PYTHON_LITERAL", piece, _TRUTHS[piece]))
        else:
            tokens.append(Token(kind, piece, piece[1:-1] if kind == "STRING" else None))
    return tokens


def _tree(tokens: list[Token]) -> Any:
    parser = Parser([*tokens, Token("EOF", "")])
    try:
        tree = parser.parse()
        if parser.at_end():
            return tree
    except ParseError:
        pass
    where = "it ends too soon, or a bracket is open" if parser.at_end() else f"{parser.peek().lexeme!r} is out of place"
    raise ModelError(
        f"The formula cannot be read: {where}. Join terms with +, and put a name with spaces in backquotes."
    )


def _response(tree: Any) -> FormulaVariable:
    while isinstance(tree, Grouping):
        tree = tree.expression
    if isinstance(tree, Variable | QuotedName | Call) and not (response := variable_of(tree)).stateful:
        return response
    raise ModelError(
        f"The left of '~' must be a column or a plain function of columns, such as log(y) or I(y / n), "
        f"not {text_of(tree)}."
    )


def _is(node: Any, *kinds: str) -> bool:
    return isinstance(node, Binary | Unary) and node.operator.kind in kinds


def _summands(node: Any) -> Iterator[tuple[bool, Any]]:
    """Each part of a sum, from the left, with whether it is added."""
    later = []
    while isinstance(node, Binary) and _is(node, "PLUS", "MINUS"):
        later.append((_is(node, "PLUS"), node.right))
        node = node.left
    for added, part in [(True, node), *reversed(later)]:
        while isinstance(part, Unary):
            added, part = added == _is(part, "PLUS"), part.right
        yield added, part


def _distinct(terms: Iterable[Product]) -> list[Product]:
    found: dict[frozenset[str], Product] = {}
    for term in terms:
        found.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        if len(found) > MAX_PARAMETERS:
            raise ModelError(f"The formula has too many terms: the limit is {MAX_PARAMETERS} parameters.")
    return list(found.values())


def _crossed(left: list[Product], right: list[Product]) -> list[Product]:
    return _distinct(one + other for one in left for other in right)


class _Expansion:
    """Expands a tree into terms, and collects the variables that it meets."""

    def __init__(self) -> None:
        self.variables: dict[str, FormulaVariable] = {}

    def formula(self, text: str, response: FormulaVariable | None, right: Any) -> Formula:
        offsets, bars, others = [], [], []
        for added, part in _summands(right):
            if added and isinstance(part, Call) and callee(part) == "offset" and len(part.args) == 1:
                offsets.append(self.named(part.args[0]))
            elif added and isinstance(part, Grouping) and _is(part.expression, "PIPE"):
                bars += self.bars(part.expression)
            else:
                others.append((added, part))
        terms = self.with_intercept(others)
        used = set(offsets).union(*terms, *(term for bar in bars for term in (*bar.effects, bar.grouping)))
        variables = {name: variable for name, variable in self.variables.items() if name in used}
        if response and response.name in variables:
            raise ModelError(f"'{response.name}' is on both sides of the formula.")
        return Formula(text, response, terms, tuple(dict.fromkeys(offsets)), tuple(dict.fromkeys(bars)), variables)

    def named(self, node: Any) -> str:
        variable = variable_of(node)
        return self.variables.setdefault(variable.name, variable).name

    def bars(self, node: Binary) -> list[Bar]:
        if not (effects := self.with_intercept(_summands(node.left))):
            raise ModelError(f"({text_of(node)}) has no effect before its bar.")
        sets = [(effect,) for effect in effects] if node.operator.lexeme == "||" else [effects]
        return [Bar(own, grouping) for grouping in self.terms(node.right) for own in sets]

    def with_intercept(self, summands: Iterable[tuple[bool, Any]]) -> tuple[Product, ...]:
        intercept, others = True, []
        for added, part in summands:
            if isinstance(part, Literal) and part.value in (0, 1):
                intercept = added == bool(part.value)
            else:
                others.append((added, part))
        return (*[()] * intercept, *self.summed(others))

    def summed(self, summands: Iterable[tuple[bool, Any]]) -> list[Product]:
        terms: list[Product] = []
        for added, part in summands:
            own = self.terms(part)
            removed = set() if added else set(map(frozenset, own))
            terms = [term for term in _distinct(terms + own) if frozenset(term) not in removed]
        return terms

    def terms(self, node: Any) -> list[Product]:
        if isinstance(node, Grouping):
            return self.terms(node.expression)
        if isinstance(node, Variable | QuotedName | Call):
            return [(self.named(node),)]
        if isinstance(node, Binary) and _is(node, "PLUS", "MINUS"):
            return self.summed(_summands(node))
        if _is(node, "STAR_STAR"):
            return self.power(node)
        if _is(node, "PIPE"):
            raise ModelError("A random effect is a term of its own, in brackets, as in 'y ~ t + (t | subject)'.")
        if isinstance(node, Assign) or not _is(node, "COLON", "STAR", "SLASH"):
            raise ModelError(f"'{text_of(node)}' is no term. Write arithmetic inside I(), as in I(2 * x).")
        left, right = self.terms(node.left), self.terms(node.right)
        if _is(node, "SLASH"):
            return _distinct(left + _crossed([sum(left, ())], right))
        return _distinct((left + right if _is(node, "STAR") else []) + _crossed(left, right))

    def power(self, node: Binary) -> list[Product]:
        terms = base = self.terms(node.left)
        order = node.right.value if isinstance(node.right, Literal) else None
        if len(base) < 2 or not isinstance(order, int) or order < 1:
            raise ModelError(
                f"In a formula a power crosses terms, as in (a + b + c)**2. For arithmetic, write I({text_of(node)})."
            )
        for _ in range(min(order, len(base)) - 1):
            terms = _distinct(terms + _crossed(terms, base))
        return terms
