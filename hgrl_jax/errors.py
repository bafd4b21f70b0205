"""The exception type for invalid user input. Imports no JAX."""


class InputError(ValueError):
    """An invalid file, flag, config value or argument.

    The message names the field, the value and the remedy. Entry points print it as
    one line and a sweep records it as a failed trial. Any other exception is a bug
    and keeps its traceback.
    """
