"""Renders headings, text, tables and figures as one self-contained HTML page."""

import base64
import dataclasses
import io
from collections.abc import Iterable
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from experiments.reports import templates

# Plot under `mpl.rc_context(STYLE)`. Mathtext is off because a sector name may contain `$`.
STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@dataclasses.dataclass(frozen=True)
class Heading:
    """A section heading."""

    text: str


@dataclasses.dataclass(frozen=True)
class Verbatim:
    """Preformatted text."""

    text: str


type Part = str | Heading | Verbatim | pd.DataFrame | Figure


def encode_figure(figure: Figure) -> str:
    """Returns `figure` as a base64 PNG."""
    image = io.BytesIO()
    with mpl.rc_context(STYLE):
        figure.savefig(image, format="png", dpi=144)
    return base64.b64encode(image.getvalue()).decode()


def _describe_figure(figure: Figure, heading: str) -> str:
    """Returns the alternative text of `figure`: `heading`, and its titles and axis labels."""
    titles = dict.fromkeys(filter(None, (axes.get_title() for axes in figure.axes)))
    quantities = dict.fromkeys(
        f"{axes.get_ylabel()} against {axes.get_xlabel()}"
        for axes in figure.axes
        if axes.get_xlabel() and axes.get_ylabel()
    )
    return ". ".join(filter(None, [heading, "; ".join(quantities), "; ".join(titles)]))


def _encode_part(part: Part, heading: str) -> tuple[str, Any]:
    if isinstance(part, Figure):
        width = round(96 * part.get_figwidth())
        return "figure", (encode_figure(part), width, _describe_figure(part, heading))
    if isinstance(part, pd.DataFrame):
        return "table", (part.columns, part.astype(object).fillna("").to_numpy())
    if isinstance(part, str):
        return "text", part
    return type(part).__name__.lower(), part.text


def render_page(title: str, parts: Iterable[Part]) -> str:
    """Returns the HTML of `title` and `parts`. Tables are rendered without their index."""
    heading, encoded = title, []
    for part in parts:
        heading = part.text if isinstance(part, Heading) else heading
        encoded.append(_encode_part(part, heading))
    return templates.ENVIRONMENT.get_template("page.html").render(title=title, parts=encoded)
