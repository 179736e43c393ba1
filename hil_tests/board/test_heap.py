"""The heap estimate that `flash` rejects builds by, against the emulated Pico."""

import pytest

from benchmarks.device import HEAP_PROBE
from capnoguard.board.heap import estimate_heap_bytes
from capnoguard.board.package import read_package, write_package
from capnoguard.board.wiring import load_wiring
from capnoguard.rig.targets import flags
from capnoguard.rig.targets.pico.overrides import PicoOverrides
from capnoguard.rig.targets.pico.target import PicoTarget
from capnoguard.rig.targets.target import FirmwareConfig

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pico")]


def test_build_for_pico_w_starts_with_estimated_heap(tmp_path):
    build = write_package(tmp_path / "package", "pico_w_bedside", advisors=["paco2"])
    files, wiring = read_package(tmp_path / "package")
    reserved_bytes = load_wiring("pico").heap_bytes - wiring.heap_bytes  # for its wireless stack
    boot_script = b"reserved = bytearray(%d)\n" % reserved_bytes + HEAP_PROBE
    overrides = PicoOverrides(package=files, wiring=wiring)
    with PicoTarget(FirmwareConfig({}), overrides, {"boot.py": boot_script}) as target:
        target.chip.run(300)
        free_bytes = target.chip.run(100, flags=flags.BUTTON).scratch_value
    used_bytes = wiring.heap_bytes - free_bytes
    assert estimate_heap_bytes(build, wiring) == pytest.approx(used_bytes, abs=5 * 1024)
