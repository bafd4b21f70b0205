"""HTML, CSS and JavaScript templates, and their Jinja environment. Imports no matplotlib."""

import jinja2

ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("experiments.reports"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
ENVIRONMENT.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
