"""Build a report as one self-contained HTML page."""

import base64
import io
import math
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure


class Report:
    """A sequence of content blocks. All text is HTML-escaped, and rendering is deterministic."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._blocks: list[dict[str, Any]] = []

    def add_heading(self, text: str) -> None:
        """Start a section, which is also linked from the top of the page."""
        self._blocks.append({"kind": "heading", "text": text})

    def add_paragraph(self, text: str) -> None:
        self._blocks.append({"kind": "text", "text": text})

    def add_notice(self, text: str) -> None:
        """Add a highlighted paragraph, such as a warning that the data is simulated."""
        self._blocks.append({"kind": "notice", "text": text})

    def add_bullets(self, items: Iterable[str]) -> None:
        self._blocks.append({"kind": "bullets", "lines": list(items)})

    def add_table(
        self, header: Sequence[str], rows: Iterable[Sequence[object]], caption: str = ""
    ) -> None:
        """Add a table. The first cell of each row is the row's header."""
        self._blocks.append(
            {"kind": "table", "header": header, "rows": list(rows), "caption": caption}
        )

    def add_figure(self, figure: Figure, caption: str) -> None:
        """Embed `figure` as an SVG image."""
        svg = io.BytesIO()
        # A fixed hash salt and no date make the SVG reproducible.
        with matplotlib.rc_context({"svg.hashsalt": "capnoguard"}):
            figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        svg_base64 = base64.b64encode(svg.getvalue()).decode()
        self._blocks.append({"kind": "figure", "svg": svg_base64, "caption": caption})

    def render_html(self) -> str:
        source = (files("capnoguard.evaluation") / "report.html").read_text(encoding="utf-8")
        template = jinja2.Template(
            source, autoescape=True, trim_blocks=True, keep_trailing_newline=True
        )
        return template.render(title=self._title, blocks=self._blocks)


def format_number(value: float, decimals: int = 2) -> str:
    """Format `value` with `decimals` decimal places, or as "n/a" if it is not finite."""
    return f"{value:z.{decimals}f}" if math.isfinite(value) else "n/a"


def format_with_interval(value: float, interval: tuple[float, float], decimals: int = 2) -> str:
    """Format as "0.66 (0.60 to 0.72)", or as "n/a" if `value` is not finite."""
    if not math.isfinite(value):
        return "n/a"
    low = format_number(interval[0], decimals)
    high = format_number(interval[1], decimals)
    return f"{format_number(value, decimals)} ({low} to {high})"
