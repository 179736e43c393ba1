"""Loop a tape of sensor bytes through the firmware on MicroPython, with the heap locked.

Usage: soak_board.py TAPE CYCLE_COUNT CONSOLE_INPUT IDLE_HOURS MODEL...
"""

import gc
import json
import sys

import micropython

from capno.console.names import STATE_NAMES
from capno.loader import boot


class TapeBoard:
    """The tape holds a length byte and the sensor's bytes for each cycle.

    The sensor echoes each command, which completes a Capnostat's initialization sequence.
    """

    unplanned_restart = has_screen = has_entry_button = False

    def __init__(self, tape):
        self.tape = tape
        self.length = bytearray(1)
        self.echo = b""
        self.console_input = iter(
            b"patient age_years=70 sex=male bmi=30 asa=3 sleep_apnea=no\ndose id=1 midazolam_mg=2\n"
        )
        self.console_bytes = self.red_flashes = self.output_bits = self.idle_hours = 0

    def read_elapsed_ms(self):
        return 3600000 if self.idle_hours else 50

    def read_sensor(self, buffer):
        if self.idle_hours:
            self.idle_hours -= 1
            return 0
        if self.echo:
            for index in range(len(self.echo)):
                buffer[index] = self.echo[index]
            count, self.echo = len(self.echo), b""
            return count
        if not self.tape.readinto(self.length, 1):
            self.tape.seek(0)
            self.tape.readinto(self.length, 1)
        return self.tape.readinto(buffer, self.length[0])

    def write_sensor(self, command):
        self.echo = command

    def read_console(self):
        return next(self.console_input, -1)

    def write_console(self, buffer, count):
        self.console_bytes += count
        return count

    def write_outputs(self, output_bits):
        self.red_flashes += output_bits & ~self.output_bits & 1
        self.output_bits = output_bits

    def is_button_pressed(self):
        return False

    def read_file(self, name):
        return None

    def write_file(self, name, data):
        pass

    def open_sensor(self, baud):
        pass

    def feed_watchdog(self):
        pass


tape_path, cycle_count, locked_console_input, idle_hours = sys.argv[1:5]
board = TapeBoard(open(tape_path, "rb"))  # noqa: SIM115
firmware = boot(board, sys.argv[5:], "soak")
last_model = [None]
report_prediction = firmware.runtime.reporter.on_prediction


def record_prediction(model, probability_permille):
    last_model[0] = model
    report_prediction(model, probability_permille)


firmware.runtime.reporter.on_prediction = record_prediction
for _ in range(10):
    firmware.step()
board.console_input = iter(locked_console_input.encode())
cycle_count = int(cycle_count)
board.idle_hours = int(idle_hours)
allocated_before = allocated_after = count = 0  # a new global would allocate
gc.collect()
allocated_before = gc.mem_alloc()
micropython.heap_lock()
while count < cycle_count:
    firmware.step()
    count += 1
micropython.heap_unlock()
allocated_after = gc.mem_alloc()
controller = firmware.runtime.controller
metrics = {
    "growth_bytes": allocated_after - allocated_before,
    "uptime_s": firmware.clock.seconds,
    "red_flashes": board.red_flashes,
    "console_bytes": board.console_bytes,
    "model": "failed" if controller.predictor.is_faulty else last_model[0].name.decode(),
    "state": STATE_NAMES[controller.state_machine.state].decode(),
}
print(json.dumps(metrics))
