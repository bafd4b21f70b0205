"""Records XLA compilations."""

import contextlib

import jax


@contextlib.contextmanager
def record_compilations():
    """Yields a list to which the name of each compiled program is appended."""
    names = []

    def record_event(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)
