"""Compare `capnoguard flash` with `mpremote cp` on a mock board: python -m benchmarks.flash

A pty has no baud rate, and an image file has no erase time. This therefore compares the cost of
round trips, and does not predict the time on a physical board.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from capnoguard.board.package import write_package
from capnoguard.rig.targets.micropython import find_micropython
from hil_tests.board.mock_board import MockBoard, create_blank_image

REPEAT_COUNT = 3
BOARD_STEP_S = 0.01
BOARD_SPEEDUP = 10  # the maximum ratio of the board's time to wall time


def time_command(directory: Path, arguments: list[str]) -> float:
    """Return the seconds that `python -m ARGUMENTS` takes on a blank board at PORT."""
    with MockBoard(find_micropython(), directory / "board", create_blank_image()) as board:
        board.sleep(1)  # until the REPL has started
        arguments = [board.port if argument == "PORT" else argument for argument in arguments]
        start_s = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while process.poll() is None:
            board.sleep(BOARD_STEP_S)
            time.sleep(BOARD_STEP_S / BOARD_SPEEDUP)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return time.perf_counter() - start_s


def measure_median_s(directory: Path, *arguments: str) -> float:
    return statistics.median(time_command(directory, list(arguments)) for _ in range(REPEAT_COUNT))


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        build = write_package(directory / "package", "pico")
        flash_s = measure_median_s(directory, "capnoguard", "flash", "--port", "PORT")
        copy_arguments = ("resume", "cp", "-r", str(directory / "package" / "capnoguard"), ":.")
        mpremote_s = measure_median_s(directory, "mpremote", "connect", "PORT", *copy_arguments)
    print(f"{len(build.files) + 1} files, {build.size_bytes // 1024} KB")
    print(f"Wall time of the whole process, median of {REPEAT_COUNT} runs:")
    print(f"capnoguard flash (compile, copy, verify, restart, self-test)  {flash_s:5.1f} s")
    print(f"mpremote cp -r (copy only)                                    {mpremote_s:5.1f} s")


if __name__ == "__main__":
    main()
