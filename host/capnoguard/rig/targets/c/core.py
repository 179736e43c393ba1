"""One instance of the compiled library, whose events go to a listener of the Python core."""

import ctypes
from array import array
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from capno.core.breaths.measurement import Breath
from capno.core.listener import Listener
from capno.settings import SENSORS, Settings
from capnoguard.errors import CheckFailed
from capnoguard.rig.targets.c.bindings import Bindings
from capnoguard.rig.targets.c.compiler import CompiledLibrary

# These match harness.c and capnoguard.h.
_QUEUE_WORDS = 65536
_ALARM_CHANGE, _AUDIO_PAUSE_CHANGE, _STATE_CHANGE, _BREATH, _PATTERN_CHANGE, _PREDICTION = range(6)
_EVENT_HEADER_WORDS = 3
_APNEA_MODEL_NAMES = ("full", "capnogram")
_ScoreFunction = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.c_int16))
_FAILED_SCORE = -1


class _Harness(ctypes.Structure):
    _fields_ = (
        ("apnea_full", _ScoreFunction),
        ("apnea_capnogram", _ScoreFunction),
        ("breath_judge", _ScoreFunction),
        ("cycle", ctypes.c_int32),
        ("word_count", ctypes.c_int32),
        ("words", ctypes.c_int32 * _QUEUE_WORDS),
    )


class QueuedEvent(NamedTuple):
    cycle: int  # from 1, within the last call of `run_cycles`
    type: int
    arguments: list[int]


class CompiledCore:
    """The library's state, with the models `modules` by name. Without any, they are disabled.

    The models in `faulty_names` have an injected fault. The library calls their Python modules
    instead of its own score functions, and applies its own checks to the results.

    Attributes:
        monitor: The library's `Monitor`, with the attributes and methods of its Python source.
    """

    def __init__(
        self,
        library: CompiledLibrary,
        modules: Mapping[str, Any],
        faulty_names: list[str],
        listener: Listener,
    ) -> None:
        self._functions = library.functions
        self._modules = modules
        self._listener = listener
        self._bindings = Bindings(library, self.report_queued_events)
        self._breath = Breath()
        self._breath_fields = [field[0] for field in library.layout["Breath"]["fields"]]
        self._harness = _Harness()
        for name in faulty_names:
            setattr(self._harness, name, _ScoreFunction(_wrap_score(modules.get(name))))
        self._harness_pointer = ctypes.byref(self._harness)
        self._state = ctypes.create_string_buffer(self._read_constant("harness_state_bytes"))
        self._decoder: Any = None
        monitor_offset = self._read_constant("harness_monitor_offset")
        self.monitor = self._bindings.get_type("Monitor").from_buffer(self._state, monitor_offset)
        self._functions.harness_init(self._harness_pointer, self._state, not modules)
        self.report_queued_events()

    def use_decoder(self, settings: Settings) -> None:
        """Select the built-in decoder that `settings` names."""
        name = SENSORS[settings.sensor]
        decoder = self._bindings.get_type(f"{name.capitalize()}Decoder")()
        status = getattr(self._functions, f"capnoguard_use_{name}")(
            self._state, ctypes.byref(decoder), settings.pressure_mmhg, settings.oxygen_percent
        )
        if status:
            raise CheckFailed(f"capnoguard_use_{name} returned the status {status}")
        self._decoder = decoder  # the library points to it

    def update(self, data: bytes, elapsed_ms: int) -> None:
        """Run one cycle, and queue its events."""
        self._functions.harness_update(
            self._harness_pointer, self._state, data, len(data), elapsed_ms
        )

    def run_cycles(self, data: bytes, offsets: np.ndarray) -> int:
        """Run a cycle on each slice of `data` between two `offsets`, and queue the events.

        Return the number of cycles run, which is smaller if there is a command for the sensor.
        """
        offsets = np.ascontiguousarray(offsets, np.int32)
        self._harness.cycle = 0
        return self._functions.harness_run_cycles(
            self._harness_pointer, self._state, data, offsets.ctypes, len(offsets) - 1
        )

    def take_sensor_command(self) -> bytes:
        command = ctypes.create_string_buffer(len(self.monitor.input.link.command))
        length = self._functions.capnoguard_take_sensor_command(self._state, command)
        return command.raw[:length]

    def take_queued_events(self) -> Iterator[QueuedEvent]:
        words = self._harness.words[: self._harness.word_count]
        self._harness.word_count = 0
        offset = 0
        while offset < len(words):
            start = offset + _EVENT_HEADER_WORDS
            cycle, event_type, argument_count = words[offset:start]
            offset = start + argument_count
            yield QueuedEvent(cycle, event_type, words[start:offset])

    def report_queued_events(self) -> None:
        if self._harness.word_count:
            for event in self.take_queued_events():
                self.report_event(event)

    def report_event(self, event: QueuedEvent) -> None:
        """Call the listener's method for `event`."""
        listener = self._listener
        arguments = event.arguments
        if event.type == _BREATH:
            vars(self._breath).update(zip(self._breath_fields, arguments[1:], strict=True))
            listener.on_breath(self._breath, arguments[0])
        elif event.type == _ALARM_CHANGE:
            listener.on_alarm_change(*arguments)
        elif event.type == _AUDIO_PAUSE_CHANGE:
            listener.on_audio_pause_change(bool(arguments[0]))
        elif event.type == _STATE_CHANGE:
            listener.on_state_change(*arguments)
        elif event.type == _PATTERN_CHANGE:
            listener.on_pattern_change(*arguments)
        elif event.type == _PREDICTION:
            model_code, probability_permille, *inputs = arguments
            name = _APNEA_MODEL_NAMES[model_code]
            model: Any = SimpleNamespace(
                name=name.encode(),
                inputs=inputs,
                input_count=len(inputs),
                is_simulated=bool(self._modules[f"apnea_{name}"].SIMULATED),
            )
            listener.on_prediction(model, probability_permille)

    def _read_constant(self, name: str) -> int:
        return ctypes.c_int32.in_dll(self._functions, name).value


def _wrap_score(module: Any) -> Callable[[Any], int]:
    """Return `module.score` for a C caller. C has no exceptions, so a failure is a bad score."""

    def compute_score(features: Any) -> int:
        try:
            return module.score(array("h", features[: len(module.FEATURES)]))
        except Exception:
            return _FAILED_SCORE

    return compute_score
