"""Flags and error handling shared by the entry points. Imports no pandas."""

import atexit
import dataclasses
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Collection
from typing import Any, NoReturn

from absl import app, flags, logging

from data_tools import config, files, samples
from hgrl_jax import errors

_DEFINERS: dict[type, Any] = {
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    list: flags.DEFINE_list,
}
_GC_THRESHOLD = 20_000
_data_flag_names: list[str] = []


def define_flag(name: str, default: Any, description: str, **options: Any) -> None:
    """Defines the flag `name` with the type of `default`, or an enum if `enum_values` is set.

    `options` are passed to absl. `--help` shows `description` unless they override
    `module_name`, since it lists only the flags of the main module.
    """
    definer = _DEFINERS.get(type(default), flags.DEFINE_string)
    if "enum_values" in options:
        definer = flags.DEFINE_enum
    definer(name, default, help=description, **{"module_name": sys.argv[0]} | options)


def define_data_flags(skip: Collection[str] = ()) -> None:
    """Defines a flag for each field of `DataConfig` that is not in `skip`."""
    for field in dataclasses.fields(config.DataConfig):
        if field.name not in skip:
            define_flag(field.name, field.default, field.metadata["help"])
            _data_flag_names.append(field.name)


def get_data_config() -> config.DataConfig:
    """Returns the values of the data flags, or raises `InputError` for a missing path."""
    values: dict[str, Any] = {name: flags.FLAGS[name].value for name in _data_flag_names}
    data = config.DataConfig(**values)
    for source in (data.tracks, data.sectors, data.instructions, data.ratings):
        is_reserved = source in ("", config.STREAM, *samples.TRACKS)
        if not is_reserved and not config.TYPED_SECTOR.match(source):
            files.require_paths(source)
    return data


def run(main: Callable[[], object]) -> NoReturn:
    """Parses the flags, calls `main` and exits.

    `InputError`, `OSError` and flag errors are printed as one line. Any other
    exception is a bug and keeps its traceback.
    """

    def call_main(_: list[str]) -> None:
        # absl would show INFO logs of other libraries, such as JAX's on missing accelerators.
        if not flags.FLAGS["verbosity"].present:
            logging.set_verbosity(logging.WARNING)
        main()
        sys.stdout.flush()

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Arrow's own allocator retains memory that NumPy could reuse: a quarter of the peak.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Imports and tracing allocate many lasting objects, which the garbage collector would traverse
    # repeatedly, and again at exit.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    # SystemExit unwinds the stack, which deletes temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app.run(call_main, flags_parser=_parse_flags)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (errors.InputError, OSError, flags.Error) as error:
        print("Error:", *str(error).split(), file=sys.stderr)
        sys.exit(1)
    sys.exit(0)


def _parse_flags(argv: list[str]) -> list[str]:
    try:
        positional = flags.FLAGS(argv)
    except SystemExit:
        sys.exit(0)  # absl exits with status 1 after `--help`.
    if len(positional) > 1:
        raise errors.InputError(
            f"Unexpected argument {positional[1]!r}; write flags as --name=value, "
            "quote globs, and see --help."
        )
    return positional
