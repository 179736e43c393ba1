"""Render a report's template. All text is HTML-escaped."""

from pathlib import Path
from typing import Any

import jinja2

REPORT_FILE = "report.html"


def render_page(template_name: str, **values: Any) -> str:
    """Return the page for the template `template_name` in this directory."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(template_name).render(values)
