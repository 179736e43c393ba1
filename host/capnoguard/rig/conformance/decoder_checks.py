"""Checks of a decoder against its emulator, without the firmware. Each raises CheckFailed."""

import random

from capno.core.codes import CAUSE_NONE, INVALID_SAMPLE
from capno.core.sensors.link import MAX_READ_BYTES
from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.board.sensor_file import open_driver
from capnoguard.errors import CheckFailed
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.emulators.emulator import SEA_LEVEL_MMHG

_INIT_TIMEOUT_S = 10
_RECOVERY_TIMEOUT_S = 5
_TOLERANCE_CMMHG = 100
_NOMINAL_CO2_CMMHG = 3800
_HIGH_ALTITUDE_MMHG = 632  # at 1,525 m
_BITS_PER_BYTE = 10  # including the start and stop bits
_FLIPPED_BIT_COUNT = 40
_MIN_DECODED_FRACTION = 0.96
_FUZZ_READ_COUNT = 4000


class DecoderHarness:
    """A decoder connected to its emulator. The constructor runs the initialization sequence."""

    def __init__(self, sensor: str, pressure_mmhg: int = SEA_LEVEL_MMHG) -> None:
        self.emulator = open_emulator(sensor)
        self.emulator.pressure_mmhg = pressure_mmhg
        self.driver = open_driver(sensor, pressure_mmhg)
        self.link = self.driver.link
        self.samples_per_cycle = LOOP_PERIOD_MS // self.link.period_ms
        self.commands: list[bytes] = []  # sent to the emulator so far
        for _ in range(_INIT_TIMEOUT_S * 1000 // LOOP_PERIOD_MS):
            self.run_cycles(0, 1)
            if self.link.cause == CAUSE_NONE:
                return
        raise CheckFailed(
            f"after {_INIT_TIMEOUT_S} s with a fault-free sensor, the cause is {self.cause_name!r}"
        )

    @property
    def cause_name(self) -> str | None:
        """The cause that the decoder reports, or None if its samples are valid."""
        return self.driver.get_cause_name(self.link.cause).decode() or None

    def run_cycles(self, co2_cmmhg: int | None, cycle_count: int) -> list[int]:
        """Emulate a constant CO2 value, or invalid samples if None. Return the decoded samples."""
        samples = []
        for _ in range(cycle_count):
            data = self.emulator.send([co2_cmmhg] * self.samples_per_cycle)
            samples += self.decode_bytes(data, elapsed_ms=LOOP_PERIOD_MS)
            if self.link.command_length:
                command = bytes(self.driver.take_command())
                self.commands.append(command)
                self.emulator.receive(command)
        return samples

    def decode_bytes(
        self, data: bytes | bytearray, chunk_size: int = MAX_READ_BYTES, elapsed_ms: int = 0
    ) -> list[int]:
        """Pass `data` to the decoder, `chunk_size` bytes per call. Return the decoded samples."""
        samples = []
        for offset in range(0, max(len(data), 1), chunk_size):
            chunk = data[offset : offset + chunk_size]
            # As on a board, stale bytes follow the new ones in the buffer.
            buffer = bytearray(chunk) + data[: MAX_READ_BYTES - len(chunk)]
            self.driver.receive(buffer, len(chunk), elapsed_ms)
            samples += self.link.samples[: self.link.sample_count].tolist()
        return samples


def check_accuracy(sensor: str) -> None:
    for pressure_mmhg in (SEA_LEVEL_MMHG, _HIGH_ALTITUDE_MMHG):
        harness = DecoderHarness(sensor, pressure_mmhg)
        expected_count = 2 * harness.samples_per_cycle
        for expected_cmmhg in range(0, 10_001, 125):
            samples = harness.run_cycles(expected_cmmhg, 2)
            is_accurate = all(_is_within_tolerance(sample, expected_cmmhg) for sample in samples)
            if len(samples) != expected_count or not is_accurate:
                raise CheckFailed(
                    f"at a pressure of {pressure_mmhg} mmHg, {expected_count} samples of "
                    f"{expected_cmmhg / 100:g} mmHg were decoded as {_convert_to_mmhg(samples)}"
                )


def check_data_rate(sensor: str) -> None:
    harness = DecoderHarness(sensor)
    duration_s = 10
    data = harness.emulator.send([_NOMINAL_CO2_CMMHG] * (duration_s * harness.emulator.RATE_HZ))
    bytes_per_s = len(data) / duration_s
    line_bytes_per_s = harness.driver.baud / _BITS_PER_BYTE
    max_bytes_per_s = min(line_bytes_per_s, MAX_READ_BYTES * 1000 / LOOP_PERIOD_MS)
    if bytes_per_s > max_bytes_per_s:
        raise CheckFailed(
            f"the sensor sends {bytes_per_s:g} bytes a second; the limit is {max_bytes_per_s:g}"
        )


def check_invalid_samples(sensor: str) -> None:
    harness = DecoderHarness(sensor)
    last_valid_sample = harness.run_cycles(_NOMINAL_CO2_CMMHG, 2)[-1]
    for index, sample in enumerate(harness.run_cycles(None, 10)):
        is_gap_fill = index < harness.samples_per_cycle and sample == last_valid_sample
        if sample != INVALID_SAMPLE and not is_gap_fill:
            raise CheckFailed(f"an invalid sample was decoded as {sample / 100:g} mmHg")


def check_chunk_independence(sensor: str) -> None:
    sample_rng = random.Random(1)
    sent_samples: list[int | None] = [sample_rng.randrange(9000) for _ in range(3000)]

    def decode_corrupt_stream(chunk_size: int) -> list[int]:
        harness = DecoderHarness(sensor)
        corruption_rng = random.Random(2)
        data = bytearray(harness.emulator.send(sent_samples))
        for _ in range(_FLIPPED_BIT_COUNT):
            data[corruption_rng.randrange(len(data))] ^= 1 << corruption_rng.randrange(8)
        return harness.decode_bytes(data, chunk_size)

    expected_samples = decode_corrupt_stream(1)
    for chunk_size in (7, 31, 96):
        if decode_corrupt_stream(chunk_size) != expected_samples:
            raise CheckFailed(f"reads of {chunk_size} bytes and of 1 byte give different samples")
    if len(expected_samples) < _MIN_DECODED_FRACTION * len(sent_samples):
        raise CheckFailed(
            f"with {_FLIPPED_BIT_COUNT} flipped bits, {len(expected_samples)} of "
            f"{len(sent_samples)} samples were decoded; the minimum is {_MIN_DECODED_FRACTION:.0%}"
        )


def check_checksum(sensor: str) -> None:
    harness = DecoderHarness(sensor)
    if not harness.emulator.HAS_CHECKSUM:
        return
    for co2_cmmhg in (0, _NOMINAL_CO2_CMMHG):
        expected_sample = harness.run_cycles(co2_cmmhg, 10)[-1]
        bit_count = 8 * len(harness.emulator.send([co2_cmmhg]))
        for bit_index in range(bit_count):
            harness.run_cycles(co2_cmmhg, 25)
            frame = bytearray(harness.emulator.send([co2_cmmhg]))
            frame[bit_index // 8 % len(frame)] ^= 1 << (bit_index % 8)
            samples = harness.decode_bytes(frame)
            samples += harness.run_cycles(co2_cmmhg, 3)
            for sample in samples:
                if sample not in (expected_sample, INVALID_SAMPLE):
                    raise CheckFailed(
                        f"the corrupt frame {frame.hex(' ')} was decoded as {sample / 100:g} mmHg"
                    )


def check_fuzzing(sensor: str) -> None:
    rng = random.Random(3)
    harness = DecoderHarness(sensor)
    for _ in range(_FUZZ_READ_COUNT):
        sent_samples = [rng.choice([None, rng.randrange(-999, 15000)]) for _ in range(8)]
        data = _mutate_bytes(harness.emulator.send(sent_samples), rng)
        harness.decode_bytes(data, rng.randint(1, MAX_READ_BYTES), rng.choice([0, 50, 3000]))
    samples = harness.run_cycles(_NOMINAL_CO2_CMMHG, _RECOVERY_TIMEOUT_S * 1000 // LOOP_PERIOD_MS)
    if harness.cause_name or not samples or not _is_within_tolerance(samples[-1]):
        raise CheckFailed(
            f"{_RECOVERY_TIMEOUT_S} s later, {_NOMINAL_CO2_CMMHG / 100:g} mmHg is decoded as "
            f"{_convert_to_mmhg(samples[-1:])}, with the cause {harness.cause_name!r}"
        )


def _mutate_bytes(original: bytes, rng: random.Random) -> bytearray:
    """Replace up to five short spans with random, repeated or truncated data."""
    data = bytearray(original)
    for _ in range(rng.randrange(6)):
        offset = rng.randint(0, len(data))
        replacements = (
            rng.randbytes(rng.randrange(60)),
            data[:offset],
            data[:2],
            data[offset : offset + 1] * 60,
        )
        data[offset : offset + rng.randrange(9)] = rng.choice(replacements)
    return data


def _is_within_tolerance(sample_cmmhg: int, expected_cmmhg: int = _NOMINAL_CO2_CMMHG) -> bool:
    return abs(sample_cmmhg - expected_cmmhg) <= _TOLERANCE_CMMHG


def _convert_to_mmhg(samples: list[int]) -> list[float | None]:
    return [None if sample == INVALID_SAMPLE else sample / 100 for sample in samples]


# By the requirement that each one verifies.
DECODER_CHECKS = {
    "reads 0 to 100 mmHg within 1 mmHg, at sea level and at 1,525 m": check_accuracy,
    "the data rate fits the baud rate and the firmware's read size": check_data_rate,
    "an invalid sample is never read as CO2": check_invalid_samples,
    "a corrupt stream decodes identically for any read size": check_chunk_independence,
    "no flipped bit changes a sample, if the protocol has a checksum": check_checksum,
    "4,000 fuzzed reads raise no exception, and decoding recovers within 5 s": check_fuzzing,
}
