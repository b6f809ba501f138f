"""The variables of a formula: columns, and the functions of them that it may call. Nothing else is ever evaluated."""

import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from formulae.categorical import ENCODINGS, Encoding
from formulae.expr import Assign, Binary, Call, Grouping, Literal, QuotedName, Unary, Variable
from formulae.transforms import TRANSFORMS

from likelab.models.arrays import Floats, quietly
from likelab.models.errors import DataError, ModelError
from likelab.models.limits import MAX_DEGREE, whole_number

_UFUNCS = {
    name: getattr(np, name)
    for name in "log log2 log10 log1p exp expm1 sqrt abs sin cos tan arcsin arctan tanh floor minimum maximum".split()  # noqa: SIM905
}
FUNCTIONS = {"I": np.positive} | _UFUNCS | {f"np.{name}": function for name, function in _UFUNCS.items()}
STATEFUL = {name: TRANSFORMS[name] for name in ("center", "scale", "standardize", "poly", "bs", "cr")}
"""These learn constants from the fitted rows, and keep them for new ones."""
CODINGS = {"C": "Treatment", "factor": "Treatment", "T": "Treatment", "S": "Sum"}
"""These make a column a factor."""
CALLS = (*FUNCTIONS, *STATEFUL, *CODINGS, *ENCODINGS, "offset")

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

State = dict[str, Any]
"""The fitted transforms, by their text."""


class FormulaVariable(NamedTuple):
    name: str
    tree: Any
    columns: tuple[str, ...]
    """Those that it reads."""
    stateful: bool = False
    coding: Encoding | None = None
    """For one that asks to be a factor."""

    @property
    def is_column(self) -> bool:
        return isinstance(self.tree, Variable | QuotedName)


def callee(call: Call) -> str:
    return text_of(call.callee)


def text_of(node: Any) -> str:
    """As ``formulae`` names it, but with the brackets kept, so that two expressions never share a name."""
    match node:
        case Variable():
            return node.name.lexeme
        case QuotedName():
            return node.expression.lexeme[1:-1]
        case Literal():
            return node.lexeme or str(node.value)
        case Grouping():
            return f"({text_of(node.expression)})"
        case Unary():
            return node.operator.lexeme + text_of(node.right)
        case Binary():
            return f"{text_of(node.left)} {node.operator.lexeme} {text_of(node.right)}"
        case Assign():
            return f"{text_of(node.name)}={text_of(node.value)}"
    return f"{callee(node)}({', '.join(map(text_of, node.args))})"


def variable_of(tree: Any) -> FormulaVariable:
    name = text_of(tree)
    if isinstance(tree, Call) and callee(tree) in CODINGS:
        if len(tree.args) not in (1, 2) or not isinstance(tree.args[0], Variable | QuotedName):
            raise ModelError(f"{name} must name one column, and may add its reference, as in C(dose, 'placebo').")
        return FormulaVariable(name, tree, (text_of(tree.args[0]),), coding=_coding(callee(tree), *tree.args[1:]))
    nodes = list(_checked(tree))
    columns = dict.fromkeys(text_of(node) for node in nodes if isinstance(node, Variable | QuotedName))
    stateful = any(isinstance(node, Call) and callee(node) in STATEFUL for node in nodes)
    return FormulaVariable(name, tree, tuple(columns), stateful)


def _coding(function: str, option: Any = None) -> Encoding:
    """From ``C(a)``, ``C(a, 'M')``, ``C(a, Treatment('M'))``, ``C(a, Sum)``, ``T(a, ref='M')`` and the like."""
    kind, option = CODINGS[function], option.value if isinstance(option, Assign) else option
    if isinstance(option, Variable) and text_of(option) in ENCODINGS:
        kind, option = text_of(option), None
    elif isinstance(option, Call) and callee(option) in ENCODINGS and len(option.args) < 2:
        kind, option = callee(option), next(iter(option.args), None)
    return ENCODINGS[kind](None if option is None else _constant(option))


def _constant(node: Any) -> Any:
    node = node.value if isinstance(node, Assign) else node
    if isinstance(node, Unary) and not isinstance(value := _constant(node.right), str):
        return -value if node.operator.lexeme == "-" else value
    if not isinstance(node, Literal):
        raise ModelError(f"'{text_of(node)}' in the formula must be a number, or a label in quotes.")
    return node.value


def _options(call: Call) -> dict[str, Any]:
    """A stateful transform's arguments after the first, by name."""
    named = {text_of(item.name): _constant(item) for item in call.args[1:] if isinstance(item, Assign)}
    placed = [_constant(item) for item in call.args[1:] if not isinstance(item, Assign)]
    try:
        options = inspect.signature(STATEFUL[callee(call)]()).bind(None, *placed, **named).arguments
    except TypeError as error:
        raise ModelError(f"{text_of(call)} in the formula has the wrong arguments: {error}.") from error
    for name in options.keys() & {"degree", "df"}:
        options[name] = whole_number(f"The {name} of {text_of(call)}", options[name], 1, MAX_DEGREE)
    return {name: value for name, value in options.items() if name != "x"}


def _checked(node: Any) -> Iterator[Any]:
    """Every node that is evaluated."""
    yield node
    match node:
        case Variable() | QuotedName() | Literal():
            parts = []
        case Grouping():
            parts = [node.expression]
        case Unary():
            parts = [node.right]
        case Binary() if node.operator.lexeme == "**" and isinstance(node.left, Binary):
            raise ModelError(f"'{text_of(node)}' can be read in two ways. Add brackets.")
        case Binary() if node.operator.lexeme in _ARITHMETIC | _COMPARISONS:
            parts = [node.left, node.right]
        case Call() if callee(node) in FUNCTIONS and len(node.args) == FUNCTIONS[callee(node)].nin:
            parts = node.args
        case Call() if callee(node) in FUNCTIONS:
            raise ModelError(f"{text_of(node)} in the formula must have {FUNCTIONS[callee(node)].nin} argument(s).")
        case Call() if callee(node) in STATEFUL and node.args:
            _options(node)
            parts = node.args[:1]
        case _:
            raise ModelError(f"'{text_of(node)}' cannot stand where it does in the formula.")
    for part in parts:
        yield from _checked(part)


@quietly
def evaluate(variable: FormulaVariable, column: Callable[[str], Any], n: int, state: State) -> Floats:
    """N values, or N x K. A transform that ``state`` lacks is fitted to these rows, and added to it."""

    def number(node: Any) -> Floats:
        if (values := np.asarray(value(node))).dtype.kind not in "fiub":
            raise DataError(f"{variable.name} needs numbers, but {text_of(node)!r} holds labels.")
        return values.astype(np.float64, copy=False)

    def value(node: Any) -> Any:
        match node:
            case Variable() | QuotedName():
                return column(text_of(node))
            case Literal():
                return node.value
            case Grouping():
                return value(node.expression)
            case Unary():
                return -number(node.right) if node.operator.lexeme == "-" else number(node.right)
            case Binary() if node.operator.lexeme == "**" and isinstance(node.left, Unary):
                # The parser binds a sign more tightly than a power, which neither Python nor R does.
                return value(Unary(node.left.operator, Binary(node.left.right, node.operator, node.right)))
            case Binary() if node.operator.lexeme in ("==", "!="):
                return _COMPARISONS[node.operator.lexeme](value(node.left), value(node.right))
            case Binary():
                return (_ARITHMETIC | _COMPARISONS)[node.operator.lexeme](number(node.left), number(node.right))
        if callee(node) in FUNCTIONS:
            return FUNCTIONS[callee(node)](*map(number, node.args))
        return _transformed(node, number(node.args[0]), state)

    try:
        values = number(variable.tree)
    except (DataError, ModelError):
        raise
    except (TypeError, ValueError, IndexError) as error:
        raise ModelError(f"{variable.name} in the formula cannot be computed: {error}") from error
    return values if values.ndim else np.full(n, values)


def _transformed(call: Call, values: Floats, state: State) -> Floats:
    if not np.isfinite(values).all():
        return values
    if (name := text_of(call)) not in state:
        options = _options(call)
        if (distinct := len(np.unique(values))) <= (needed := options.get("df", options.get("degree", 1))):
            raise DataError(f"{name} needs more than {needed} distinct values, but there are {distinct}.")
        state[name] = STATEFUL[callee(call)](), options
    transform, options = state[name]
    return transform(values, **options)
