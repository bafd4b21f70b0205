"""Parses the `optimizer` and `schedule` settings. Imports no JAX, and never calls `eval`."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

from hgrl_jax import errors

_MAX_LENGTH = 500
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.USub: operator.neg,
}
_SYNTAX = (ast.Constant, ast.Name, ast.Load, ast.Call, ast.keyword, ast.List, ast.Tuple, ast.Dict)
_SYNTAX += (ast.BinOp, ast.UnaryOp, *_OPERATORS)  # type: ignore[assignment]


def _is_supported(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=function):
            return isinstance(function, ast.Name)
        case ast.keyword(arg=name):
            return name is not None
        case ast.Dict(keys=keys):
            return None not in keys
    return isinstance(node, _SYNTAX)


def parse_expression(setting: str, text: str) -> ast.expr:
    """Returns the syntax tree of `text`, the value of `setting`, or raises `InputError`."""
    try:
        if isinstance(text, str) and len(text) <= _MAX_LENGTH:
            tree = ast.parse(text.strip(), mode="eval").body
            if all(map(_is_supported, ast.walk(tree))):
                return tree
    except SyntaxError, ValueError:
        pass
    raise errors.InputError(
        f"{setting} is {text!r}; write a call of optax functions without the module name, such as "
        f"'sgd(momentum=0.9)', from literals and arithmetic, in at most {_MAX_LENGTH} characters."
    )


def evaluate_expression(
    tree: ast.expr, variables: Mapping[str, Any], call_function: Callable[[str, list, dict], Any]
) -> Any:
    """Evaluates `tree` from `parse_expression`.

    A name that is not in `variables` is a function, and `call_function(name, args, kwargs)`
    gives its result, with or without parentheses.
    """

    def evaluate_node(node: Any) -> Any:
        match node:
            case ast.Name(id=name):
                return variables[name] if name in variables else call_function(name, [], {})
            case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
                kwargs = {keyword.arg: evaluate_node(keyword.value) for keyword in keywords}
                return call_function(name, list(map(evaluate_node, args)), kwargs)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return list(map(evaluate_node, items))
            case ast.Dict(keys=keys, values=values):
                return dict(zip(map(evaluate_node, keys), map(evaluate_node, values), strict=True))
            case ast.BinOp(left=left, op=op, right=right):
                return _OPERATORS[type(op)](evaluate_node(left), evaluate_node(right))
            case ast.UnaryOp(op=op, operand=operand):
                return _OPERATORS[type(op)](evaluate_node(operand))
        return node.value

    return evaluate_node(tree)
