"""Random programs of the subset give the same results in Python and in C."""

import os
import random
import subprocess

import pytest

from capnoguard.codegen.runtime.sources import render_template
from capnoguard.codegen.runtime.translator.source import SubsetError
from hil_tests.c_library.chips import run_on_simavr
from tests.codegen.runtime.translating import translate_source

PROGRAM_COUNT = int(os.environ.get("CAPNOGUARD_RANDOM_PROGRAMS", "40"))
AVR_PROGRAM_COUNT = 15  # more may not fit in its flash
MAX_VALUE = 2**31 - 1
MAX_STORED = 40000  # of a variable; more than a 16-bit int holds
ARGUMENTS = [(0, 1), (-7, 3), (255, -256), (32767, -32768), (-39999, 12345), (181, 182)]
PRELUDE = """\
from array import array
BIG = 0xFFFF
SMALL = -300
BYTES = (0, 1, 127, 128, 200, 255, 3, 4)
WORDS = (-32768, 32767, -1, 0, 1000, -1000, 7, 256)
"""
CLASS_TEMPLATE = """
class Program{number}:
    total: int
    is_set: bool
    octets: bytearray
    shorts: "array[int]"

    def __init__(self) -> None:
        self.total = 5
        self.is_set = False
        self.octets = bytearray(8)
        self.shorts = array("h", [0] * 8)
        for index in range(8):
            self.octets[index] = 255 - index
            self.shorts[index] = WORDS[index]

    def advance(self, step: int) -> int:
        self.total = (self.total * 3 + step % 100 + 1) % 1000
        return self.total

    def compute_checksum(self, x: int, y: int) -> int:
        checksum = self.run(x, y) % 1000003
        for index in range(8):
            checksum = (checksum * 31 + self.octets[index] + self.shorts[index]) % 1000003
        return checksum * 2 + self.is_set + self.total

    def run(self, x: int, y: int) -> int:
{body}
"""
AVR_PRINT = """
#include <avr/io.h>
#include <avr/sleep.h>
static void put(int character) { loop_until_bit_is_set(UCSR0A, UDRE0); UDR0 = (uint8_t)character; }
static void print(uint32_t value) {
    UCSR0B = _BV(TXEN0);
    put('=');
    for (int shift = 28; shift >= 0; shift -= 4) put("0123456789abcdef"[value >> shift & 15]);
    put('\\n');
}
#define finish() sleep_mode()
"""
HOST_PRINT = """
#include <stdio.h>
#define print(value) printf("%x\\n", (unsigned)(value))
#define finish()
"""


class ProgramGenerator:
    """An expression is generated with a bound on its magnitude, so that none overflows."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.names = ["x", "y"]
        self.loop_count = 0

    def generate_leaf(self):
        rng = self.rng
        literal = rng.choice([0, 1, 2, 7, 100, 255, 256, 1000, 32767, 32768, 40000])
        index = rng.choice([str(rng.randrange(8)), f"{rng.choice(self.names)} & 7"])
        choices = [
            *[(rng.choice(self.names), MAX_STORED)] * 3,
            (rng.choice([str(literal), hex(literal), f"(-{literal})"]), literal),
            rng.choice([("BIG", 65535), ("SMALL", 300), ("len(BYTES)", 8), ("True", 1)]),
            rng.choice([("self.total", MAX_STORED), ("self.is_set", 1)]),
            (f"{rng.choice(['self.octets', 'BYTES'])}[{index}]", 255),
            (f"{rng.choice(['self.shorts', 'WORDS'])}[{index}]", 32768),
        ]
        return ("self.advance(x)", 1000) if rng.random() < 0.04 else rng.choice(choices)

    def generate_expression(self, depth=3):
        rng = self.rng
        if depth == 0 or rng.random() < 0.15:
            return self.generate_leaf()
        left, left_bound = self.generate_expression(depth - 1)
        right, right_bound = self.generate_expression(depth - 1)
        larger_bound = max(left_bound, right_bound)
        shift = rng.randrange(16)
        choices = [
            (f"({left} {rng.choice('+-')} {right})", left_bound + right_bound),
            (f"({left} * {right})", left_bound * right_bound),
            (f"({left} // ({right} | 1))", left_bound),
            (f"({left} % ({right} | 1))", right_bound + 1),
            (f"({left} {rng.choice('&|^')} {right})", 2 * larger_bound + 2),
            (f"({left} << {shift})", left_bound << shift),
            (f"({left} >> ({right} % 24))", left_bound),
            (f"({rng.choice('-~')}({left} + 0))", left_bound + 1),
            (f"(-{left})", left_bound),
            (f"{rng.choice(['min', 'max'])}({left}, {right})", larger_bound),
            (f"abs({left})", left_bound),
            (f"({left} if {self.generate_condition(0)} else {right})", larger_bound),
            (f"({left} {rng.choice(['<', '==', '>='])} {right})", 1),
        ]
        return rng.choice([choice for choice in choices if choice[1] < MAX_VALUE])

    def generate_condition(self, depth=1):
        first, second, third = (self.generate_expression(depth)[0] for _ in range(3))
        return self.rng.choice(
            [
                first,
                f"not {first}",
                f"{first} != {second}",
                f"{first} <= {second} < {third}",
                f"{first} or {second} > 0 and not {third}",
                f"(not {first}) == ({second} > {third})",
            ]
        )

    def generate_statement(self, depth):
        rng = self.rng
        value, _ = self.generate_expression()
        name = rng.choice(["x", "y", "self.total"])
        simple = [
            f"{name} = {value} % {rng.choice([MAX_STORED, -MAX_STORED])}",
            f"{name} {rng.choice(['//', '%'])}= {value} % 999 + 1",
            f"self.octets[y & 7] {rng.choice(['', '^', '|'])}= {value} & 0xFF",
            f"self.shorts[x % 8] = {value} % 65536 - 32768",
            f"self.is_set = not ({self.generate_condition()})",
        ]
        kind = rng.choice(["simple", "simple", "if", "for", "while"]) if depth else "simple"
        if kind == "simple":
            return [rng.choice(simple)]
        if kind == "if":
            lines = [f"if {self.generate_condition()}:", *self.generate_block(depth)]
            lines += [f"elif {self.generate_condition()}:", *self.generate_block(depth)]
            return [*lines, "else:", *self.generate_block(depth)]
        self.loop_count += 1
        index = f"index{self.loop_count}"
        lines = [f"{index} = 0", f"while {index} < 3:", f"    {index} += 1"]
        if kind == "for":
            ranges = ["range(x % 5)", "range(self.total % 7, -3, -2)", "range(1, y & 7)", "BYTES"]
            lines = [f"for {index} in {rng.choice(ranges)}:"]
        self.names.append(index)
        jump = rng.choice(["break", "continue"])
        lines += [f"    if ({self.generate_expression(1)[0]}) % 3 == 0:", f"        {jump}"]
        lines += self.generate_block(depth)
        self.names.pop()
        return lines

    def generate_block(self, depth, statement_count=1):
        statements = [self.generate_statement(depth - 1) for _ in range(statement_count)]
        return [f"    {line}" for lines in statements for line in lines]

    def generate_class(self, number):
        lines = [*self.generate_block(3, 4), f"    return {self.generate_expression()[0]} ^ x ^ y"]
        return CLASS_TEMPLATE.format(number=number, body="\n".join(f"    {line}" for line in lines))


def generate_source(program_count):
    """Return programs that the translator accepts. It may reject only for evaluation order."""
    classes = []
    seed = 0
    while len(classes) < program_count:
        source = ProgramGenerator(seed).generate_class(len(classes))
        seed += 1
        try:
            translate_source(PRELUDE + source)
            classes.append(source)
        except SubsetError as error:
            assert "order of evaluation" in str(error)
    return PRELUDE + "".join(classes)


def write_c_program(directory, program_count, print_definition):
    """Write main.c, and return the numbers that it must print."""
    source = generate_source(program_count)
    namespace = {}
    exec(source, namespace)
    expected = []
    statements = []
    for number in range(program_count):
        instance = namespace[f"Program{number}"]()
        prefix = f"cg_Program{number}"
        statements.append(f"{{ {prefix} instance; {prefix}_init(&instance);")
        for x, y in ARGUMENTS:
            expected.append(instance.compute_checksum(x, y) % 2**32)
            statements.append(f"print({prefix}_compute_checksum(&instance, {x}, {y}));")
        statements.append("}")
    parts = [render_template("capnoguard_support.h", {}), print_definition]
    parts += [translate_source(source), "int main(void) {", *statements, "finish(); }"]
    (directory / "main.c").write_text("\n".join(parts))
    return expected


def test_results_match_on_host(tool, tmp_path):
    expected = write_c_program(tmp_path, PROGRAM_COUNT, HOST_PRINT)
    flags = ["-std=c99", "-w", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    subprocess.run([tool("gcc"), *flags, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    output = subprocess.check_output([tmp_path / "main"], text=True)
    assert [int(word, 16) for word in output.split()] == expected


@pytest.mark.slow
def test_results_match_with_16_bit_int(tool, tmp_path):
    tool("simavr")
    expected = write_c_program(tmp_path, AVR_PROGRAM_COUNT, AVR_PRINT)
    command = [tool("avr-gcc"), "-mmcu=atmega2560", "-std=c99", "-w", "-O1", "main.c", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert run_on_simavr(tmp_path / "main", "atmega2560") == expected
