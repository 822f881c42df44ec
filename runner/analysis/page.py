"""Self-contained HTML pages: one style sheet, inline SVG, no script and nothing to fetch."""

from typing import Any

import jinja2

from runner.analysis.wording import counted, percent
from runner.terminal import rounded


def render(template: str, **values: Any) -> str:
    """Fill a file from `templates/`, which extends `page.html`. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("runner.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(counted=counted, percent=percent, rounded=rounded)
    return environment.get_template(template).render(values)
