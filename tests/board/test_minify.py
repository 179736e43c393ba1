import sys
import traceback
from types import ModuleType

import pytest

from capnoguard.board.minify import minify_sources

SOURCES = {
    "capno/core/limits.py": """
from capno.compat import const
MAX_RATE_BPM = const(120)
MIN_RATE_BPM = const(-1)
PLUGIN_LIMIT = const(7)

class Counter:
    def __init__(self):
        self._total_count = 1
""",
    "capno/example.py": """
from capno.compat import TYPE_CHECKING
from capno.core.limits import (
    MAX_RATE_BPM,
    MIN_RATE_BPM,
    Counter,
)
if TYPE_CHECKING:
    from typing import Any

step_count = 2

class RateCounter(Counter):
    def _handle_add(self, rate_bpm, step_count=step_count, offset_bpm=0):
        self._last_rate_bpm = min(rate_bpm, MAX_RATE_BPM)
        self.rate_bpm = (lambda scale: scale * rate_bpm)(MIN_RATE_BPM ** 2)
        return self._last_rate_bpm + self.rate_bpm + self._total_count + step_count + offset_bpm

def run(rate_bpm):
    return getattr(RateCounter(), "_handle_add")(rate_bpm, offset_bpm=10)
""",
    "capno/sensors/custom.py": "from capno.core.limits import PLUGIN_LIMIT\n_own_name = 1\n",
}


def import_modules(sources, monkeypatch):
    modules = {}
    for path, source in sources.items():
        name = path.removesuffix(".py").replace("/", ".")
        modules[name] = ModuleType(name)
        monkeypatch.setitem(sys.modules, name, modules[name])
        exec(compile(source, path, "exec"), vars(modules[name]))
    return modules


def test_minified_modules_give_same_result(monkeypatch):
    for sources in (SOURCES, minify_sources(SOURCES)):
        modules = import_modules(sources, monkeypatch)
        assert modules["capno.example"].run(150) == 120 + 150 + 1 + 2 + 10
        assert modules["capno.sensors.custom"].PLUGIN_LIMIT == 7


def test_minify_removes_identifiers():
    minified = minify_sources(SOURCES)
    for name in ("MAX_RATE_BPM", "_last_rate_bpm", "typing", "scale"):
        assert name not in "".join(minified.values())
    assert minified["capno/sensors/custom.py"] == SOURCES["capno/sensors/custom.py"]


def test_minify_keeps_line_numbers(monkeypatch):
    line_numbers = []
    for sources in (SOURCES, minify_sources(SOURCES)):
        with pytest.raises(TypeError) as error:
            import_modules(sources, monkeypatch)["capno.example"].run(None)
        line_numbers.append([frame.lineno for frame in traceback.extract_tb(error.tb)[1:]])
    assert line_numbers == [[20, 15], [20, 15]]


def test_minify_rejects_f_string():
    with pytest.raises(ValueError, match=r"capno/example\.py: .*f-string"):
        minify_sources({"capno/example.py": "def format_rate(rate_bpm):\n return f'{rate_bpm}'"})
