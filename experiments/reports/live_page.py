"""Makes the page of a live feed refresh itself from its file, and mark itself when stale."""

import time

import numpy as np

from experiments.reports import templates

# A page is stale when two updates in a row are missing.
STALE_S = 150
POLL_S = 5


def count_unobserved_minutes(is_observed: np.ndarray) -> int:
    """Returns for how many of the last minutes of `[T, S]` `is_observed` no sector is observed.

    A page states this in the meta element `unobserved-minutes`, and is stale from 2.
    """
    indices = np.flatnonzero(is_observed.any(axis=1))
    return len(is_observed) - 1 - int(indices.max(initial=-1))


def embed_status(html: str, *, has_ended: bool) -> str:
    """Returns the page `html` with the present time as its version, and the script that polls it.

    If `has_ended`, the feed is closed, and the page is stale at once.
    """
    status = {
        "written_ms": round(1000 * time.time()),
        "has_ended": has_ended,
        "stale_ms": 1000 * STALE_S,
        "poll_ms": 1000 * POLL_S,
    }
    script = templates.ENVIRONMENT.get_template("live.html").render(status=status)
    return html.replace("</head>", f"{script}\n</head>", 1)
