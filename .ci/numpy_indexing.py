"""A mypy plugin that keeps nested NumPy indexing from taking minutes.

`ndarray.__getitem__` has over 60 overloads, nearly all for arrays of a known rank. For an array
of unknown rank every one matches, and mypy infers the key again for each, at every level of
nesting. This leaves such an array the overloads for any rank, which accept the same keys.
"""

from collections.abc import Callable

from mypy import plugin, types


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
    def get_method_signature_hook(self, fullname: str) -> Callable | None:
        return _select_overload if fullname == "numpy.ndarray.__getitem__" else None


def get_plugin(version: str) -> type[plugin.Plugin]:
    """Returns the plugin's class, for any `version` of mypy."""
    return _Plugin
