"""A mypy plugin that keeps NumPy's overloads from taking minutes.

A NumPy function or operator has up to 90 overloads, and mypy infers each argument again for
each of them, at every level of nesting. With this plugin it infers a nested value once, as if
that were first assigned to a variable.

`ndarray.__getitem__` has over 60 overloads, nearly all for arrays of a known rank. For an array
of unknown rank every one matches, so the plugin leaves it the overloads for any rank, which
accept the same keys.
"""

from collections.abc import Callable

from mypy import nodes, plugin, types
from mypy.server import subexpr

_PACKAGES = ("hgrl_jax", "data_tools", "experiments")
# Without `|`, which also joins types.
_OPERATORS = ("+", "-", "*", "/", "//", "%", "**", "@", "&")
_COMPOUND_NODES = (
    nodes.CallExpr,
    nodes.ComparisonExpr,
    nodes.IndexExpr,
    nodes.OpExpr,
    nodes.UnaryExpr,
)


def _isolate_value(value: nodes.Expression) -> nodes.Expression:
    """Returns `(value,)[0]`, whose tuple mypy infers without a context, and so only once."""
    if isinstance(value, nodes.ListExpr):
        value.items = [_isolate_value(item) for item in value.items]
    if not isinstance(value, _COMPOUND_NODES):
        return value
    isolated = nodes.IndexExpr(nodes.TupleExpr([value]), nodes.IntExpr(0))
    for node in (isolated, isolated.base, isolated.index):
        node.set_line(value)
    return isolated


def _is_numpy_call(node: nodes.Expression) -> bool:
    if not isinstance(node, nodes.CallExpr):
        return False
    root = node.callee
    while isinstance(root, nodes.MemberExpr):
        root = root.expr
    return isinstance(root, nodes.NameExpr) and root.name == "np"


def _isolate_operands(file: nodes.MypyFile) -> None:
    """Isolates the operands of arithmetic and the arguments of NumPy calls in `file`."""
    for node in subexpr.get_subexpressions(file):
        if isinstance(node, nodes.OpExpr) and node.op in _OPERATORS:
            node.left, node.right = _isolate_value(node.left), _isolate_value(node.right)
        elif isinstance(node, nodes.ComparisonExpr):
            node.operands = [_isolate_value(n) if _is_numpy_call(n) else n for n in node.operands]
        elif _is_numpy_call(node):
            node.args = [_isolate_value(argument) for argument in node.args]


def _has_unknown_rank(array: types.Type) -> bool:
    return isinstance(array, types.Instance) and bool(array.args) and "Any" in str(array.args[0])


def _applies_to_any_rank(signature: types.CallableType) -> bool:
    """Returns whether `signature` is the overload for any index, for a scalar, or for a field."""
    key = signature.arg_types[0]
    if isinstance(key, types.TypeAliasType) and key.alias and key.alias.name == "_ToIndices":
        return True
    is_field = isinstance(key, types.Instance) and key.type.name in ("str", "list")
    return is_field or isinstance(signature.ret_type, types.AnyType)


def _select_overload(context: plugin.MethodSigContext) -> types.CallableType:
    signature = context.default_signature
    if _applies_to_any_rank(signature) or not _has_unknown_rank(context.type):
        return signature
    # A hook cannot remove an overload, but mypy skips one of the wrong arity.
    return signature.copy_modified(arg_types=[], arg_kinds=[], arg_names=[])


class _Plugin(plugin.Plugin):
    def get_additional_deps(self, file: nodes.MypyFile) -> list:
        # This is the only hook that receives a whole file before its analysis.
        if file.fullname.startswith(_PACKAGES):
            _isolate_operands(file)
        return []

    def get_method_signature_hook(self, fullname: str) -> Callable | None:
        return _select_overload if fullname == "numpy.ndarray.__getitem__" else None


def get_plugin(version: str) -> type[plugin.Plugin]:
    """Returns the plugin's class, for any `version` of mypy."""
    return _Plugin
