"""Turn the text of a formula into a JAX function, without executing the text."""

import ast
import importlib
import inspect
import keyword
import math
import operator
import re
import sys
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from likelab.models.errors import ModelError

MAX_CHARACTERS = 4000
MAX_DEPTH = 150
# Beyond this an integer power overflows for nearly every base, and JAX's integer type with it.
_MAX_INTEGER_POWER = 1024

Term = Callable[[Mapping[str, Any]], Any]

_CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
# JAX's functions go by name here, so that a faulty formula is refused before JAX is loaded.
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.UAdd: "positive",
    ast.USub: "negative",
}
_SPECIAL = ("erf", "erfc", "gamma", "lgamma", "expit", "logit")
_TRIGONOMETRIC = [arc + name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh") for arc in ("", "a", "arc")]
_ELEMENTARY = ("exp", "expm1", "log", "ln", "log10", "log2", "log1p", "sqrt", "cbrt", "abs", "sign")
_BINARY = ("min", "max", "minimum", "maximum", "atan2", "arctan2", "hypot", "pow")
_ARGUMENT_COUNTS = dict.fromkeys([*_ELEMENTARY, *_TRIGONOMETRIC, *_SPECIAL], 1) | dict.fromkeys(_BINARY, 2)
_JAX_NAMES = {"ln": "log", "lgamma": "gammaln", "min": "minimum", "max": "maximum"}


def _apply(function: str, *arguments: Any) -> Any:
    module = importlib.import_module("jax.scipy.special" if function in _SPECIAL else "jax.numpy")
    return getattr(module, _JAX_NAMES.get(function, function))(*arguments)


def names_in(text: str, spellings: Sequence[str] = ()) -> list[str]:
    """The names that a formula uses, other than its functions', as `spellings` has them where it does."""
    nodes = list(ast.walk(_parse(text)))
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    used = dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name) and node not in callees)
    spelt = {_normal(name): name for name in spellings}
    return [spelt.get(name, name) for name in used]


def parse_quantity(text: str, parameters: Sequence[str]) -> Callable:
    """Build a function of the names in a formula such as "log(2)/k". Known `parameters` win over pi and e."""
    names = [name for name in names_in(text, parameters) if name in parameters or name not in _CONSTANTS]
    formula = _build(_parse(text), list(map(_normal, names)), depth=0)

    def quantity(**given: Any) -> Any:
        return formula({_normal(name): value for name, value in given.items()})

    arguments = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    quantity.__signature__ = inspect.Signature(arguments)  # type: ignore[attr-defined]
    return quantity


def parse_curve(text: str, parameters: Sequence[str], predictors: Sequence[str]) -> Callable:
    """Build `f(x, **parameters)` from a formula such as "a*exp(-k*x) + c".

    With one predictor, `x` is an array, which the formula calls `x`, `x1` or by the column's name. With several, `x`
    is a dict of arrays by column name, which the formula calls by those names or `x1`, `x2`, and so on.
    """
    _check_parameter_names(parameters)
    columns = _predictor_names(predictors)
    columns = {name: column for name, column in columns.items() if name not in map(_normal, parameters)}
    formula = _build(_parse(text), [*map(_normal, parameters), *columns], depth=0)
    used = names_in(text)
    for name in parameters:
        if _normal(name) not in used:
            raise ModelError(f"--start gives {name!r}, which the curve does not use. Remove it or check the formula.")
        if name in predictors:
            raise ModelError(f"{name!r} is both a column and a parameter. Rename the parameter.")

    signature = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in ("x", *parameters)]
    )

    def curve(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        x = given.pop("x")
        values = {name: x[column] if isinstance(x, Mapping) else x for name, column in columns.items()}
        values |= {_normal(name): value for name, value in given.items()}
        # Whole-number input would otherwise overflow or refuse negative powers.
        return formula({name: _apply("multiply", value, 1.0) for name, value in values.items() if name in used})

    curve.__signature__ = signature  # type: ignore[attr-defined]
    curve.__name__ = curve.__qualname__ = " ".join(text.split())
    curve.__doc__ = f"The curve {curve.__name__}, with parameters {', '.join(parameters)}."
    return curve


def _normal(name: str) -> str:
    """A name as Python's parser returns it: the micro sign, for one, comes back as a Greek mu."""
    return unicodedata.normalize("NFKC", name)


def _check_parameter_names(parameters: Sequence[str]) -> None:
    seen = set()
    for name in parameters:
        if keyword.iskeyword(name):
            raise ModelError(_reserved(name))
        if not name.isidentifier():
            raise ModelError(f"{name!r} cannot name a parameter. Use letters, digits and _, starting with a letter.")
        if name == "x":
            raise ModelError("'x' is the predictor and cannot name a parameter. Rename it, for example to 'x0'.")
        if _normal(name) in seen:
            raise ModelError(f"--start gives {name!r} twice.")
        seen.add(_normal(name))


def _reserved(word: str) -> str:
    return f"{word!r} is a reserved word, which a formula cannot hold. For a parameter, write '{word}_' instead."


def _predictor_names(predictors: Sequence[str]) -> dict[str, str]:
    """The column behind each name that a formula may use. Real names win over the stand-ins."""
    names = {"x": predictors[0]} if len(predictors) == 1 else {}
    names |= {f"x{number}": column for number, column in enumerate(predictors, 1)}
    return names | {_normal(column): column for column in predictors if column.isidentifier()}


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_CHARACTERS:
        raise ModelError(
            f"The formula has {len(text)} characters; the limit is {MAX_CHARACTERS}. Use --model for more."
        )
    if reserved := next(filter(keyword.iskeyword, re.findall(r"\w+", text)), None):
        raise ModelError(_reserved(reserved))
    if "#" in text:
        raise ModelError("A formula cannot hold '#'. Remove it.")
    # Replacing ^ in the text, not in the tree, gives it the precedence of a power.
    source = " ".join(text.split()).replace("^", "**").replace("−", "-").replace("×", "*")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, mode="eval").body
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    except (SyntaxError, ValueError) as error:
        reason = getattr(error, "msg", str(error))
        if "too many nested" in reason:
            raise _too_deep() from None
        raise ModelError(
            f"Cannot read the formula {text[:200]!r}: {reason}. "
            "Give the right-hand side only, with * for every product, as in 'a*exp(-k*x) + c'."
        ) from None


def _too_deep() -> ModelError:
    return ModelError(f"The formula nests or chains more than {MAX_DEPTH} operations. Use --model for more.")


def _build(node: ast.expr, names: list[str], depth: int) -> Term:
    if depth > MAX_DEPTH:
        raise _too_deep()
    match node:
        case ast.Constant(value=int() | float() as number):
            if number > sys.float_info.max:
                raise ModelError("The formula holds a number that is too large for floating point.")
            # As floats, powers of constants overflow to infinity at once instead of growing without end.
            return lambda values: float(number)
        case ast.Name(id=name) if name in names:
            return operator.itemgetter(name)
        case ast.Name(id=name) if name in _CONSTANTS:
            return lambda values: _CONSTANTS[name]
        case ast.Name(id=name):
            raise ModelError(
                f"The formula uses {name!r}, which is neither a parameter nor a predictor. "
                f"The names there are: {', '.join(names)}. If it is a parameter, give it a value in --start."
            )
        case ast.BinOp(op=ast.Pow()) if (power := _whole_number(node.right)) is not None:
            # An integer power has finite derivatives at zero and at negative bases.
            base = _build(node.left, names, depth + 1)
            return lambda values: _apply("power", base(values), power)
        case ast.BinOp() if type(node.op) in _OPERATORS:
            function, operands = _OPERATORS[type(node.op)], [node.left, node.right]
        case ast.UnaryOp() if type(node.op) in _OPERATORS:
            function, operands = _OPERATORS[type(node.op)], [node.operand]
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            _check_call(name, len(node.args))
            function, operands = name, node.args
        case _:
            raise ModelError(
                f"The formula cannot hold {_excerpt(node)}. It may use numbers, names, + - * / ^ and functions such as "
                "exp(x), with no module in front. For anything else use --model."
            )
    terms = [_build(operand, names, depth + 1) for operand in operands]
    return lambda values: _apply(function, *[term(values) for term in terms])


def _excerpt(node: ast.expr) -> str:
    return repr(ast.unparse(node)) if len(list(ast.walk(node))) < MAX_DEPTH else f"a {type(node).__name__} expression"


def _whole_number(node: ast.expr) -> int | None:
    match node:
        case ast.Constant(value=int() | float() as number) if number <= _MAX_INTEGER_POWER and number == int(number):
            return int(number)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant()) if (size := _whole_number(node.operand)) is not None:
            return -size
    return None


def _check_call(name: str, given: int) -> None:
    if name not in _ARGUMENT_COUNTS:
        raise ModelError(
            f"{name!r} is not a function that a formula can use. For a product, write {name}*(...). "
            f"The functions are: {', '.join(sorted(_ARGUMENT_COUNTS))}."
        )
    needed = _ARGUMENT_COUNTS[name]
    if given != needed:
        raise ModelError(f"{name}() takes {needed} argument{'s' * (needed > 1)}, but the formula gives it {given}.")
