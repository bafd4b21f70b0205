"""A mypy plugin that keeps nested NumPy indexing from taking minutes.

`ndarray.__getitem__` has over 60 overloads, nearly all for arrays of a known rank. For an array
of unknown rank every one matches, and mypy infers the key again for each, at every level of
nesting. This leaves such an array the overloads for any rank, which accept the same keys.
"""

from collections.abc import Callable

from mypy import plugin, types


def _select_overload(context: plugin.MethodSigContext) -> types.CallableType:
    signature, array = context.default_signature, context.type
    if not isinstance(array, types.Instance) or "Any" not in str(array.args[:1] and array.args[0]):
        return signature
    key = signature.arg_types[0]
    is_fallback = isinstance(key, types.TypeAliasType) and key.alias.name == "_ToIndices"
    is_scalar = isinstance(signature.ret_type, types.AnyType)
    if is_fallback or is_scalar or "str" in str(key):
        return signature
    # A hook cannot remove an overload, but mypy skips one of the wrong arity.
    return signature.copy_modified(arg_types=[], arg_kinds=[], arg_names=[])


class _Plugin(plugin.Plugin):
    def get_method_signature_hook(self, fullname: str) -> Callable | None:
        return _select_overload if fullname == "numpy.ndarray.__getitem__" else None


def get_plugin(version: str) -> type[plugin.Plugin]:
    """Returns the plugin's class, for any `version` of mypy."""
    return _Plugin
