"""Link C for a Cortex-M and run it on unicorn, counting instructions."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import unicorn
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from unicorn import arm_const

CPUS = {
    "cortex-m0plus": (arm_const.UC_CPU_ARM_CORTEX_M0, []),
    "cortex-m4": (arm_const.UC_CPU_ARM_CORTEX_M4, ["-O2", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]),
}
_FLAGS = "-mthumb -Os -ffunction-sections -fdata-sections -nostartfiles --specs=nano.specs"
_ROW_ADDRESS = 0x300000
_RESULT_ADDRESS = 0x310000
_STACK_TOP = 0x3F0000
_RETURN_ADDRESS = 0x100
_MAX_INSTRUCTIONS = 5_000_000


@dataclass(frozen=True)
class Measurement:
    results: np.ndarray
    flash_bytes: int  # code, tables and every library routine that they need
    instructions: float  # the mean for a row


def run_entry(
    c_source, rows, result_type, width=1, flags=(), cpu="cortex-m0plus", count_instructions=True
):
    """Call the source's `entry(row, results)` for each row. Counting instructions is slow."""
    cpu_model, cpu_flags = CPUS[cpu]
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "model.c")
        elf_path = Path(directory, "model.elf")
        source.write_text(c_source)
        link = ["--specs=nosys.specs", "-Wl,--gc-sections,--entry=entry", "-lm"]
        options = [f"-mcpu={cpu}", *_FLAGS.split(), *cpu_flags, *flags]
        subprocess.run(["arm-none-eabi-gcc", *options, source, "-o", elf_path, *link], check=True)
        with elf_path.open("rb") as file:
            elf = ELFFile(file)
            entry_address = elf.header.e_entry
            sections = [
                (section["sh_addr"], section.data())
                for section in elf.iter_sections("SHT_PROGBITS")
                if section["sh_flags"] & SH_FLAGS.SHF_ALLOC
            ]

    # UC_MODE_MCLASS would select a Cortex-M33.
    core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
    core.ctl_set_cpu_model(cpu_model)
    core.mem_map(0, _STACK_TOP)
    for address, data in sections:
        core.mem_write(address, data)
    instructions = 0

    def increment_count(*_):
        nonlocal instructions
        instructions += 1

    if count_instructions:
        core.hook_add(unicorn.UC_HOOK_CODE, increment_count)
    results = []
    for row in rows:
        core.mem_write(_ROW_ADDRESS, row.tobytes())
        for register, value in {
            "R0": _ROW_ADDRESS,
            "R1": _RESULT_ADDRESS,
            "SP": _STACK_TOP,
            "LR": _RETURN_ADDRESS | 1,
        }.items():
            core.reg_write(getattr(arm_const, f"UC_ARM_REG_{register}"), value)
        core.emu_start(entry_address | 1, _RETURN_ADDRESS, count=_MAX_INSTRUCTIONS)
        assert core.reg_read(arm_const.UC_ARM_REG_PC) == _RETURN_ADDRESS, (
            "the function did not return"
        )
        results.append(
            np.frombuffer(
                core.mem_read(_RESULT_ADDRESS, width * np.dtype(result_type).itemsize), result_type
            )
        )
    return Measurement(
        np.array(results), sum(len(data) for _, data in sections), instructions / len(rows)
    )
