"""Render the Jinja templates in templates/."""

import functools
from pathlib import Path
from typing import Any

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def render_template(filename: str, **variables: Any) -> str:
    """Render the template `filename`. Raise an error if it uses an undefined variable."""
    return _load_template(filename).render(**variables)


@functools.cache
def _load_template(filename: str) -> Any:
    import jinja2  # slow to import, and not needed for flashing

    text = (_TEMPLATE_DIRECTORY / filename).read_text()
    return jinja2.Template(
        text, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
