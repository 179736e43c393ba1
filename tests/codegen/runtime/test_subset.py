"""The translator keeps names and comments, and rejects what is outside the subset."""

import shutil
import textwrap

import pytest

from capnoguard.codegen.runtime.export import load_run_models
from capnoguard.codegen.runtime.sources import generate_library
from capnoguard.codegen.runtime.translator.source import SubsetError
from capnoguard.paths import CORE_DIR
from capnoguard.runs import choose_runs
from tests.codegen.runtime.translating import translate_source

COUNTER = '''\
"""A module docstring."""
from array import array
_TABLE = (1, 2)
_MASK = 0x7F  # seven bits */
class Counter:
    count: int  # since construction
    samples: "array[int]"
    totals: "array[int]"
    def __init__(self) -> None:
        self.count = 0
        self.samples = array("h", [0] * 4)
        self.totals = array("i", [0] * 2)
    def increment(self) -> int:
        """Return the new count."""
        # A comment line.
        self.count += 1 & _MASK
        return self.count
    def get_count(self) -> int:
        return self.count
def get_first(values: "array[int]") -> int:
    return values[0]
'''


def assert_rejected(source, reason):
    """The line that ends in `# here` must be the one reported."""
    (line_number,) = [
        number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# here")
    ]
    with pytest.raises(SubsetError, match=rf"^sample\.py:{line_number}: .*{reason}"):
        translate_source(source)


def wrap_in_function(body):
    header = "def run(counter: Counter, x: int) -> int:\n"
    return COUNTER + header + textwrap.indent(f"{body}\nreturn x\n", "    ")


def test_output_keeps_names_and_comments():
    code = translate_source(COUNTER)
    for expected in [
        "/* A module docstring. */",
        "#define MASK 0x7F  /* seven bits * / */",
        "int32_t count;  /* since construction */",
        "int16_t samples[4];",
        "/* Return the new count. */\nint32_t cg_Counter_increment(cg_Counter *self) {",
        "/* A comment line. */\n    self->count += 1 & MASK;",
        "int32_t cg_Counter_get_count(const cg_Counter *self) {",
    ]:
        assert expected in code


@pytest.mark.parametrize(
    "statement",
    [
        "x = counter.increment() - counter.increment()",
        "x = counter.count + counter.increment()",
        "x = counter.get_count() + counter.increment()",
        "x = min(counter.increment(), counter.samples[0])",
        "x = 0 < counter.increment() < 5",
        "counter.count += counter.increment()",
        "counter.samples[counter.count] = counter.increment()",
        "counter.samples[counter.increment()] += 1",
    ],
)
def test_rejects_order_dependence(statement):
    assert_rejected(wrap_in_function(f"{statement}  # here"), "order of evaluation")


def test_rejects_order_dependence_through_call():
    source = wrap_in_function("x = counter.count + step(counter)  # here")
    source += "def step(counter: Counter) -> int:\n    return counter.increment()\n"
    assert_rejected(source, "order of evaluation")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("x = 1.5  # here", "outside the portable subset"),
        ("x = 'text'  # here", "outside the portable subset"),
        ("x = x / 2  # here", "outside the portable subset"),
        ("x = x ** 2  # here", "outside the portable subset"),
        ("x = x in _TABLE  # here", "outside the portable subset"),
        ("x, y = 1, 2  # here", "outside the portable subset"),
        ("x = counter.samples[1:2]  # here", "outside the portable subset"),
        ("x = getattr(counter, 'count')  # here", "outside the portable subset"),
        ("raise ValueError  # here", "outside the portable subset"),
        ("try:  # here\n    pass\nfinally:\n    pass", "outside the portable subset"),
        ("def inner() -> None: pass  # here", "outside the portable subset"),
        ("other = Counter()  # here", "allocates"),
        ("data = bytearray(2)  # here", "allocates"),
        ("counter.samples = counter.samples  # here", "cannot be reassigned"),
        ("counter.total = 1  # here", "no annotated attribute"),
        ("x = counter.samples[-1]  # here", "must not be negative"),
        ("_TABLE[0] = 1  # here", "cannot be modified"),
        ("x = 3000000000  # here", "32 bits"),
        ("x = 65536 * 65536  # here", "32 bits"),
        ("x = x << 31  # here", "shift count"),
        ("x = x or 5  # here", "must be bool"),
        ("flag = True\nflag = 2  # here", "expected bool"),
        ("x = get_first(counter.samples)\nx = get_first(counter.totals)  # here", "int32_t"),
        ("if x:\n    y = 1\nx = y  # here", "every path"),
        ("if x:\n    y = 1\nelse:\n    y = y  # here\nx = y", "every path"),
        ("for index in range(2):\n    pass\nx = index  # here", "every path"),
        ("for index in range(2):\n    index = 5  # here", "cannot be reassigned"),
        ("for index in range(0, 9, x):  # here\n    pass", "step"),
        ("x = run(counter, x)  # here", "recursive"),
        ("switch = 1  # here", "reserved"),
        ("MASK = 1  # here", "hides"),
    ],
)
def test_rejects_statement(body, reason):
    assert_rejected(wrap_in_function(body), reason)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import math  # here", "outside the portable subset"),
        ("from math import floor  # here", "not part of the portable code"),
        ("NAMES = {1: 2}  # here", "not an integer constant"),
        ("MASK = 1  # here", "defined twice"),
        ("class Child(Counter): pass  # here", "no base"),
        ("def run(x) -> None: pass  # here", "no annotation"),
        ("def run(x: int = 1) -> None: pass  # here", "no default value"),
        ("def run(x: str) -> None: pass  # here", "type `str`"),
        ("def run(x: int) -> int:  # here\n    if x:\n        return 1", "without returning"),
        ("def run(x: bytearray) -> int:\n    return len(x)  # here", "same constant"),
    ],
)
def test_rejects_declaration(source, reason):
    assert_rejected(f"{COUNTER}{source}\n", reason)


def test_unimported_core_module_is_checked(tmp_path):
    core_directory = shutil.copytree(CORE_DIR / "core", tmp_path / "core")
    (core_directory / "extra.py").write_text("def halve(x: int) -> int:\n    return x / 2\n")
    with pytest.raises(SubsetError, match=r"^capno/core/extra\.py:2: "):
        generate_library(load_run_models(choose_runs()), core_directory=tmp_path)
