# capnoguard loader. `capnoguard flash` identifies this file by the start of this line.
"""Start the installed build, roll back a new build that fails, and beep if no build starts.

The firmware is imported only inside a `try`, so this file works even if every build is corrupt.
The file names below are shared with the loaders and builds of earlier releases: do not change them.
"""
# ruff: noqa: E402

import micropython

micropython.kbd_intr(-1)  # disable Ctrl-C before anything else runs

import os
import select
import sys
import time

import machine
from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

    from capno.firmware import Firmware

SOUNDER_PIN = 15  # `flash` replaces this with the board file's value
IMAGE_BUILD = ""  # `flash` sets this to the build ID if the firmware is frozen into MicroPython

INSTALL_DIRECTORY = "/capnoguard/"
# Holds the directory name of the build that has passed its self-test on this board.
CURRENT_FILE = INSTALL_DIRECTORY + "current"
# Holds the directory name of a new build, which gets one attempt to start.
TRIAL_FILE = INSTALL_DIRECTORY + "trial"
# Marks the next restart as intentional. On rp2, every reset is reported as a watchdog reset.
PLANNED_FILE = INSTALL_DIRECTORY + "planned"
# Makes the next start offer the REPL. A restart is the only way to stop the watchdog.
MAINTENANCE_FILE = INSTALL_DIRECTORY + "maintenance"
# Written by the firmware: not empty while a patient is attached.
ATTACHED_FILE = INSTALL_DIRECTORY + "attached"
# Holds the ID of the frozen build that started last.
IMAGE_FILE = INSTALL_DIRECTORY + "image"
# Holds the last traceback.
FAILURE_FILE = INSTALL_DIRECTORY + "failure.txt"

START_WATCHDOG_MS = 8000  # the RP2040's maximum is 8388
RUN_WATCHDOG_MS = 2000
MAINTENANCE_TIMEOUT_MS = 30000

# MicroPython inlines these private constants, so they use no heap.
_BEEP_MS = const(500)
_POLL_INTERVAL_MS = const(50)
_MAX_BYTES_PER_POLL = const(256)
_CTRL_C = const(3)
_SOUNDER_DUTY = const(8192)  # 12.5 %, which keeps harmonics 2 to 6 strong

IS_POWER_ON_RESET = machine.reset_cause() == machine.PWRON_RESET

sounder = machine.PWM(machine.Pin(SOUNDER_PIN), freq=500, duty_u16=0)


def set_sounder(is_on: int) -> None:
    sounder.duty_u16(_SOUNDER_DUTY if is_on else 0)


def read_text(path: str) -> str:
    """Return the content of a file, or "" if it cannot be read."""
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def try_operation(operation: "Callable[..., None]", *paths: str) -> bool:
    """Call a filesystem operation, and return False if it raises `OSError`."""
    try:
        operation(*paths)
    except OSError:
        return False
    return True


def save_traceback(error: BaseException) -> None:
    try:
        with open(FAILURE_FILE, "w") as file:
            sys.print_exception(error, file)
    except Exception:  # a full filesystem or heap must not prevent the alarm
        pass


def restart_board(marker_path: str) -> None:
    """Create the file `marker_path`, and reset the board even if that fails."""
    try:
        open(marker_path, "w").close()
    finally:
        machine.reset()


def wait_for_ctrl_c(timeout_ms: int, response: str = "") -> bool:
    """Return whether Ctrl-C is received within `timeout_ms`.

    `response` is printed once, and only after a received line, because a write to a suspended USB
    host can block indefinitely.
    """
    console = select.poll()
    console.register(sys.stdin, select.POLLIN)
    for _ in range(timeout_ms // _POLL_INTERVAL_MS):
        received = b""
        # The limit keeps continuous input from extending the timeout.
        while len(received) < _MAX_BYTES_PER_POLL and console.poll(0):
            received += sys.stdin.buffer.read(1)
            if received[-1] == _CTRL_C:
                return True
        if response and b"\n" in received:
            print(response)
            response = ""
        time.sleep_ms(_POLL_INTERVAL_MS)
    return False


def activate_image() -> None:
    """Make the frozen build replace any build that `flash` installed. Settings are kept."""
    try_operation(os.remove, TRIAL_FILE)
    try_operation(os.remove, CURRENT_FILE)
    with open(IMAGE_FILE, "w") as file:
        file.write(IMAGE_BUILD)


def start_firmware() -> "Firmware":
    """Start the trial build if there is one, and otherwise the current or the frozen build.

    If a trial build fails, discard it and restart. If another build fails, raise its exception.
    """
    watchdog = machine.WDT(timeout=START_WATCHDOG_MS)
    is_new_image = IMAGE_BUILD != "" and read_text(IMAGE_FILE) != IMAGE_BUILD
    had_planned_marker = try_operation(os.remove, PLANNED_FILE)
    # Uploading an image ends with a watchdog reset.
    is_planned = had_planned_marker or IS_POWER_ON_RESET or is_new_image
    # Sound at once if a patient may be unmonitored. The firmware takes over when it has started.
    set_sounder(not is_planned or read_text(ATTACHED_FILE) != "")
    trial_directory = "" if is_new_image else read_text(TRIAL_FILE)
    is_trial = trial_directory != ""
    try:
        if is_trial and not is_planned:
            raise RuntimeError("the watchdog expired while the new build was starting")
        try_operation(os.mkdir, INSTALL_DIRECTORY[:-1])
        if is_new_image:
            activate_image()
        # If both names are empty, the import finds the frozen build later in `sys.path`.
        sys.path.insert(0, INSTALL_DIRECTORY + (trial_directory or read_text(CURRENT_FILE)))
        from boards.launch import launch

        firmware = launch(
            INSTALL_DIRECTORY,
            set_sounder,
            watchdog,
            unplanned_restart=not is_planned,
            on_trial=is_trial,
        )
        if is_trial:
            os.rename(TRIAL_FILE, CURRENT_FILE)  # activates the new build atomically
        return firmware
    except Exception as error:
        # If no build is left, keep the traceback of the last one instead of this import error.
        has_build = is_trial or read_text(CURRENT_FILE) != ""
        if has_build or not read_text(FAILURE_FILE):
            save_traceback(error)
        if is_trial:
            os.remove(TRIAL_FILE)
            restart_board(PLANNED_FILE)
        raise


def beep_until_maintenance() -> None:
    """Beep once a second until Ctrl-C is received, and then restart into maintenance."""
    watchdog = machine.WDT(timeout=START_WATCHDOG_MS)
    while True:
        # Respond only while the sounder is on, so that a blocked write cannot leave it off.
        set_sounder(True)
        if wait_for_ctrl_c(_BEEP_MS, '{"event":"cannot_start"}'):
            restart_board(MAINTENANCE_FILE)
        set_sounder(False)
        time.sleep_ms(_BEEP_MS)
        watchdog.feed()


def main() -> None:
    try:
        is_maintenance = try_operation(os.rename, MAINTENANCE_FILE, PLANNED_FILE)
        if is_maintenance and not IS_POWER_ON_RESET and wait_for_ctrl_c(MAINTENANCE_TIMEOUT_MS):
            return  # to the REPL
        firmware = start_firmware()
    except Exception:
        beep_until_maintenance()
    try:
        machine.WDT(timeout=RUN_WATCHDOG_MS)
        firmware.run()  # returns after the `maintenance` command
        # Send the remaining console output. The builds of all releases have this method.
        firmware.board.wait()  # type: ignore[attr-defined]
        restart_board(MAINTENANCE_FILE)
    except BaseException as error:
        set_sounder(True)
        save_traceback(error)
    finally:
        machine.reset()


main()
