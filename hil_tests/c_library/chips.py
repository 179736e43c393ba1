"""Build the library's examples for a Cortex-M0+ and for AVR, and run them on recorded input.

`python -m hil_tests.c_library.chips` prints the sizes and the instruction count.
"""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard import export_runtime
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.rig.targets.host import HostTarget
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import choose_runs
from hil_tests.runners.compiled_c import STRICT

CYCLES_PER_S = 1000 // LOOP_PERIOD_MS
BREATHING_S = 16
APNEA_S = 33
_DIRECTORY = Path(__file__).parent
_SIZE_FLAGS = ["-Os", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
_INPUT_ADDRESS = 0x100000
_OUTPUT_ADDRESS = 0x200000
_STACK_TOP = 0x300000
_STACK_BYTES = 4096
_UNUSED_RAM_MARK = b"\xa5"
_MAX_INSTRUCTIONS = 50_000_000


@dataclass(frozen=True)
class ChipRun:
    output_bits: list[int]  # by cycle
    flash_bytes: int  # the library, the example and the compiler's routines, without the input
    ram_bytes: int  # static data and the deepest stack
    instructions_by_cycle: list[int]  # for the Cortex-M0+; the first includes initialization


def record_apnea():
    """Return a Capnostat's bytes, and the Python firmware's output bits, for each cycle."""
    target = HostTarget(FirmwareConfig.from_runs(choose_runs(), "capnostat"))
    emulator = open_emulator("capnostat")
    waveform = simulate([Segment("breathing", BREATHING_S), Segment("apnea", APNEA_S)])
    inputs = []
    output_bits = []
    for samples in emulator.split_into_cycles([waveform.co2_mmhg]):
        inputs.append(emulator.send(samples))
        emulator.receive(target.exchange(inputs[-1], b"")[0])
        output_bits.append(target.output_bits)
    return inputs, output_bits


def create_exhalation_levels():
    """Return the input of the OwnDetector sketch. The last exhalation ends at BREATHING_S."""
    breath = [b"\0"] * (2 * CYCLES_PER_S) + [b"\1"] * (2 * CYCLES_PER_S)
    return breath * (BREATHING_S // 4) + [b"\0"] * (APNEA_S * CYCLES_PER_S)


def run_bare_metal_example(library, directory, inputs):
    """Run examples/bare_metal on an emulated Cortex-M0+."""
    example = library / "examples/bare_metal"
    elf_path = directory / "bare_metal.elf"
    symbols = f"--defsym=recorded_input={_INPUT_ADDRESS},--defsym=output_register={_OUTPUT_ADDRESS}"
    command = ["arm-none-eabi-gcc", "-mcpu=cortex-m0plus", "-mthumb", "-std=c99", *STRICT]
    command += [*_SIZE_FLAGS, "-nostartfiles", "--specs=nano.specs", f"-Wl,--entry=main,{symbols}"]
    command += [f"-I{library / 'src'}", f"-I{example}", *sorted(library.glob("src/*.c"))]
    command += [example / "main.c", _DIRECTORY / "recorded_board.c", "-o", elf_path]
    subprocess.run(command, check=True)

    core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
    core.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M0)
    core.mem_map(0, _OUTPUT_ADDRESS)
    core.mem_map(_STACK_TOP - _STACK_BYTES, _STACK_BYTES)
    core.mem_write(_STACK_TOP - _STACK_BYTES, _UNUSED_RAM_MARK * _STACK_BYTES)
    core.mem_write(_INPUT_ADDRESS, _encode_inputs(inputs))
    with elf_path.open("rb") as file:
        elf = ELFFile(file)
        entry_address = elf.header.e_entry
        for segment in elf.iter_segments("PT_LOAD"):
            core.mem_write(segment["p_vaddr"], segment.data())
    output_bits = []
    instructions_by_cycle = [0]

    def count_instruction(*_):
        instructions_by_cycle[-1] += 1

    def write_output(_core, _offset, _size, value, _):
        output_bits.append(value)
        if len(output_bits) < len(inputs):
            instructions_by_cycle.append(0)
        else:
            core.emu_stop()

    core.mmio_map(_OUTPUT_ADDRESS, 4096, None, None, write_output, None)
    core.hook_add(unicorn.UC_HOOK_CODE, count_instruction)
    core.reg_write(arm_const.UC_ARM_REG_SP, _STACK_TOP)
    core.emu_start(entry_address | 1, 0, count=_MAX_INSTRUCTIONS)
    stack = core.mem_read(_STACK_TOP - _STACK_BYTES, _STACK_BYTES).lstrip(_UNUSED_RAM_MARK)
    text_bytes, data_bytes, bss_bytes = _read_sizes("arm-none-eabi-size", elf_path)
    ram_bytes = data_bytes + bss_bytes + len(stack)
    return ChipRun(output_bits, text_bytes + data_bytes, ram_bytes, instructions_by_cycle)


def run_sketch(library, directory, sketch, chip, inputs, flags=()):
    """Run an Arduino example on simavr. As in Arduino's build, the sketch is C++."""
    encoded_inputs = _encode_inputs(inputs)
    (directory / "input.txt").write_text(",".join(map(str, encoded_inputs)))
    options = [f"-mmcu={chip}", *STRICT, *_SIZE_FLAGS, *flags, "-I.", f"-I{library / 'src'}"]
    sketch_command = ["avr-g++", "-std=gnu++11", *options, "-c", "-o", "sketch.o", "-x", "c++"]
    sketch_command += ["-include", _DIRECTORY / "recorded_arduino.h"]
    sketch_command.append(library / "examples" / sketch / f"{sketch}.ino")
    subprocess.run(sketch_command, cwd=directory, check=True)
    sources = sorted(library.glob("src/*.c"))
    link_command = ["avr-gcc", "-std=c99", *options, "sketch.o", *sources, "-o", "sketch.elf"]
    subprocess.run(link_command, cwd=directory, check=True)
    *output_bits, ram_bytes = run_on_simavr(directory / "sketch.elf", chip)
    text_bytes, data_bytes, _ = _read_sizes("avr-size", directory / "sketch.elf")
    return ChipRun(output_bits, text_bytes + data_bytes - len(encoded_inputs), ram_bytes, [])


def run_on_simavr(elf_path, chip):
    """Return the numbers that the program prints as `=HEX` lines."""
    command = ["simavr", "-m", chip, "-f", "16000000", elf_path]
    process = subprocess.run(command, capture_output=True, text=True, check=True, timeout=600)
    return [int(word, 16) for word in re.findall(r"=([0-9a-f]+)", process.stdout + process.stderr)]


def _encode_inputs(inputs):
    return b"".join(bytes([len(data)]) + data for data in inputs)


def _read_sizes(program, elf_path):
    return map(int, subprocess.check_output([program, elf_path], text=True).split()[6:9])


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        library = directory / "library"
        export_runtime(library)
        inputs, _ = record_apnea()
        levels = create_exhalation_levels()
        external = ["-DCAPNOGUARD_EXTERNAL_BREATHS=1"]
        runs = {
            "Cortex-M0+": run_bare_metal_example(library, directory, inputs),
            "ATmega2560": run_sketch(library, directory, "SensorAlarm", "atmega2560", inputs),
            "ATmega328P": run_sketch(
                library, directory, "OwnDetector", "atmega328p", levels, external
            ),
        }
    for chip, run in runs.items():
        print(f"{chip}: {run.flash_bytes:,} B of flash, {run.ram_bytes:,} B of RAM")
    first, *counts = runs["Cortex-M0+"].instructions_by_cycle
    breathing_count = sum(counts[: BREATHING_S * CYCLES_PER_S]) // BREATHING_S
    print(
        f"Cortex-M0+ instructions: {first:,} to start, {breathing_count:,} for a second of "
        f"breathing, {max(counts):,} in the longest cycle"
    )


if __name__ == "__main__":
    main()
