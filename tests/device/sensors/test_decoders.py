"""Protocol test vectors. tests/rig/conformance has the checks that are common to all sensors."""

import numpy as np
import pytest

from capno.core.codes import INVALID_SAMPLE
from capno.core.sensors.capnostream import CapnostreamDecoder
from capno.sensors import open_sensor
from capno.settings import SENSORS, Settings
from capnoguard.rig.conformance.decoder_checks import DECODER_CHECKS, DecoderHarness
from capnoguard.rig.emulators.capnostat import encode_packet


def disconnect_sensor(harness):
    """Remove the sensor's power for 2 s."""
    for _ in range(40):
        harness.decode_bytes(b"", elapsed_ms=50)
    harness.emulator.power_on()


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("check", DECODER_CHECKS.values())
def test_decoder_checks(sensor, check):
    check(sensor)


@pytest.mark.parametrize(
    ("sensor", "expected_command"),
    [
        ("capnostat", "82 01 7d"),
        ("masimo", "aa 55 06 ff fb"),
        ("sprintir", "47 0d 0a"),
        ("capnostream", ""),
    ],
)
def test_zero_command(sensor, expected_command):
    assert DecoderHarness(sensor).driver.zero_command.hex(" ") == expected_command


@pytest.mark.parametrize("sensor", ["capnostat", "masimo", "capnostream"])
def test_corrupt_frame_is_counted_and_filled(sensor):
    harness = DecoderHarness(sensor)
    previous_frames = harness.emulator.send([3800] * 3)
    frame = bytearray(harness.emulator.send([3800]))
    frame[-2] ^= 2
    samples = harness.decode_bytes(previous_frames + frame + harness.emulator.send([3800] * 3))
    assert samples == [samples[0]] * 7
    assert harness.link.lost_sample_count == 1


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("marker_mmhg", [-10, -9.99, -6, -75, -32768, -np.inf])
def test_value_far_below_zero_is_invalid(sensor, marker_mmhg):
    harness = DecoderHarness(sensor)
    co2_mmhg = np.repeat([20, marker_mmhg, -1], harness.emulator.RATE_HZ)
    cycles = [
        harness.decode_bytes(harness.emulator.send(samples))
        for samples in harness.emulator.split_into_cycles([co2_mmhg])
    ]
    assert cycles[20] == cycles[19]  # the first 50 ms are filled
    assert set(np.concatenate(cycles[21:40])) == {INVALID_SAMPLE}
    assert cycles[40][0] in (-100, 0)


def test_capnostat_init_commands():
    assert [command.hex(" ") for command in DecoderHarness("capnostat").commands] == [
        "c9 01 36",
        "84 04 01 05 78 7a",
        "84 06 0b 10 00 00 00 5b",
        "84 03 07 00 72",
        "80 02 00 7e",
    ]


@pytest.mark.parametrize(
    ("packet", "expected_sample", "expected_cause"),
    [
        ("80 04 06 17 7B 64", 2067, None),
        ("80 04 07 18 15 48", 2093, None),
        ("80 0A 5A 1C 66 01 14 00 00 00 00 05", 2686, None),
        ("80 07 5B 1C 6D 02 02 1E 73", 2693, None),
        ("80 07 5C 1C 71 03 00 0C 01", 2697, None),
        ("80 07 5D 1C 79 04 00 00 03", 2705, None),
        ("80 05 20 0E 5C 05 6C", 884, None),
        ("80 0A 0D 09 4B 01 14 00 00 00 00 00", 227, None),
        ("80 04 7F 1D 53 0D", 2795, None),
        ("80 04 00 1D 52 0D", 2794, None),
        ("80 04 00 07 68 0D", 0, None),
        ("80 04 00 00 00 7C", INVALID_SAMPLE, None),
        ("80 04 00 00 01 7B", INVALID_SAMPLE, None),  # -9.99 mmHg
        ("80 04 00 06 20 56", -200, None),  # a drifted zero
        ("80 0A 00 07 68 01 40 00 00 00 00 46", 0, None),
        ("80 0A 00 00 00 01 10 01 00 00 06 5E", INVALID_SAMPLE, "warming_up"),
        ("80 0A 00 00 00 01 00 04 00 00 05 6C", INVALID_SAMPLE, "zeroing"),
        ("80 0A 00 00 00 01 00 00 00 04 0A 67", INVALID_SAMPLE, "check_sampling_line"),
        ("80 0A 00 07 68 01 00 00 00 02 00 04", 0, None),  # a worn pump still measures
        ("80 0A 00 07 68 01 02 00 00 00 00 04", INVALID_SAMPLE, "check_adapter"),  # the bit alone
        ("80 0A 00 07 68 01 10 10 00 00 03 63", INVALID_SAMPLE, "not_compensated"),
        ("80 07 00 07 68 07 00 10 73", INVALID_SAMPLE, "hardware_error"),  # either byte
    ],
)
def test_capnostat_vectors(packet, expected_sample, expected_cause):
    harness = DecoderHarness("capnostat")
    assert harness.decode_bytes(bytes.fromhex(packet))[-1] == expected_sample
    assert harness.cause_name == expected_cause


@pytest.mark.parametrize(
    "reply",
    [
        "C9 01 36",
        "82 02 00 7C",
        "CC 01 33",
        "84 02 00 7A",
        "84 03 06 14 5F",
        "C8 02 00 36",
        "C8 02 02 34",
    ],
)
def test_capnostat_ignores_reply_between_samples(reply):
    harness = DecoderHarness("capnostat")
    data = harness.emulator.send([100]) + bytes.fromhex(reply) + harness.emulator.send([200])
    assert harness.decode_bytes(data) == [100, 200]
    assert harness.cause_name is None


def test_capnostat_decodes_real_capture(real_data):
    harness = DecoderHarness("capnostat")
    capture = (real_data / "capnostat/breathing.bin").read_bytes()
    first_counter = harness.emulator.FRAME.search(capture)[1][0]
    harness.decode_bytes(encode_packet(0x80, (first_counter - 1) % 128, 7, 104))
    previous_lost_count = harness.link.lost_sample_count
    samples = harness.decode_bytes(capture)
    assert (len(samples), min(samples), max(samples)) == (2140, 83, 3006)
    assert harness.link.lost_sample_count == previous_lost_count


@pytest.mark.parametrize(
    ("frame", "expected_sample", "expected_cause"),
    [
        ("AA 55 03 01 01 F4 00 00 00 00 00 00 00 00 0C 01 00 00 03 F5 02", 3799, None),
        ("AA 55 03 02 00 00 00 00 00 00 00 00 00 00 FF 15 00 00 03 F5 EF", 0, None),
        (
            "AA 55 04 10 00 00 00 00 00 00 00 00 00 00 02 00 00 02 00 00 E8",
            INVALID_SAMPLE,
            "check_adapter",
        ),
    ],
)
def test_masimo_vectors_after_false_sync(frame, expected_sample, expected_cause):
    harness = DecoderHarness("masimo")
    assert harness.decode_bytes(b"\xaa\x55\x01" + bytes.fromhex(frame))[-1] == expected_sample
    assert harness.cause_name == expected_cause


def test_masimo_resends_oxygen_after_power_loss():
    settings = Settings()
    settings.update({"sensor": SENSORS.index("masimo"), "oxygen_percent": 60})
    harness = DecoderHarness("masimo")
    harness.driver = open_sensor(settings)
    harness.link = harness.driver.link
    harness.run_cycles(3800, 50)
    assert harness.emulator.oxygen_percent == 60
    disconnect_sensor(harness)
    assert harness.emulator.oxygen_percent is None
    harness.run_cycles(3800, 60)
    assert harness.emulator.oxygen_percent == 60


def test_sprintir_init_disables_automatic_zero():
    harness = DecoderHarness("sprintir")
    assert b"".join(harness.commands) == b"K 2\r\n.\r\nM 6\r\n@ 0\r\nS 8192\r\nK 1\r\n"
    assert not harness.emulator.automatic_zero


@pytest.mark.parametrize(
    ("line", "multiplier", "expected_samples"),
    [
        ("Z 00842 z 00765", 10, [581]),
        ("z 01200", 10, [912]),
        ("z 01500 Z 00001", 100, [11400]),
        ("H 00345 T 01195 z 00065", 10, [49]),
        ("Z 01200", 10, []),  # the filtered reading is too slow for breaths
        ("G 33000", 10, []),
        ("z 0120", 10, [0]),  # a malformed line repeats the last sample
        ("z 012000", 10, [0]),
        ("z 01x00", 10, [0]),
    ],
)
def test_sprintir_vectors(line, multiplier, expected_samples):
    harness = DecoderHarness("sprintir")
    disconnect_sensor(harness)
    harness.emulator.multiplier = multiplier
    harness.run_cycles(0, 100)
    assert harness.decode_bytes(f" {line}\r\n".encode()) == expected_samples


def test_sprintir_compensates_for_altitude():
    harness = DecoderHarness("sprintir", pressure_mmhg=632)
    assert b"S 10148\r\n" in harness.commands
    assert harness.run_cycles(4000, 1) == [pytest.approx(4000, abs=2)]
    harness.emulator.receive(b"S 8192\r\n")
    assert harness.run_cycles(4000, 1) == [pytest.approx(3230, abs=5)]


def test_sprintir_resets_compensation_at_sea_level():
    harness = DecoderHarness("sprintir")
    harness.emulator.settings[b"S"] = 10148
    disconnect_sensor(harness)
    assert harness.run_cycles(3800, 100)[-1] == pytest.approx(3800, abs=2)


def test_sprintir_rejects_small_range():
    harness = DecoderHarness("sprintir")
    disconnect_sensor(harness)
    harness.emulator.condition = "small_range"
    harness.run_cycles(3800, 160)
    assert harness.cause_name == "range_too_small"


def test_capnostream_init_commands():
    commands = DecoderHarness("capnostream").commands
    assert [command.hex(" ") for command in commands] == ["85 01 01 00", "85 01 04 05"]


@pytest.mark.parametrize(
    ("message", "expected_sample", "expected_cause"),
    [
        ("85 05 00 01 26 80 00 00 A2", 3850, None),  # the fraction 80 is escaped
        ("85 05 00 01 26 A7 00 80 05", 3865, None),  # so is the checksum 85
        ("85 05 00 01 26 00 08 2A", 3800, None),  # the end of a breath
        ("85 05 00 01 26 00 01 23", 0, None),  # an invalid sample repeats the last one
        ("85 05 00 01 26 00 02 20", INVALID_SAMPLE, "warming_up"),
        ("85 05 00 01 26 00 04 26", INVALID_SAMPLE, "check_sampling_line"),
        ("85 05 00 01 26 00 10 32", INVALID_SAMPLE, "zeroing"),
        ("85 05 00 01 26 00 40 62", INVALID_SAMPLE, "check_adapter"),
        ("85 05 00 01 26 00 80 00 A2", INVALID_SAMPLE, "hardware_error"),
    ],
)
def test_capnostream_vectors(message, expected_sample, expected_cause):
    harness = DecoderHarness("capnostream")
    assert harness.decode_bytes(bytes.fromhex(message)) == [expected_sample]
    assert harness.cause_name == expected_cause


@pytest.mark.parametrize("unit", ["kPa", "percent"])
def test_capnostream_unit_change_inserts_gap(unit):
    harness = DecoderHarness("capnostream", pressure_mmhg=632)
    harness.run_cycles(3800, 19)
    harness.emulator.unit = unit
    expected_sample = pytest.approx(3800, abs=3)
    assert harness.run_cycles(3800, 2) == [INVALID_SAMPLE, expected_sample, expected_sample]


def test_capnostream_does_not_store_patient_name():
    decoder = CapnostreamDecoder(pressure_mmhg=760)
    message = bytearray(b"\x85\x09\x02Ann Body\x00")
    decoder.receive(message, len(message), 0)
    assert b"Body" not in decoder._message


def test_capnostream_tolerates_slow_responses():
    harness = DecoderHarness("capnostream")
    harness.emulator.power_on()
    delay_cycles = 19
    commands_by_cycle = {}
    for cycle in range(200):
        harness.decode_bytes(harness.emulator.send([3800]), elapsed_ms=50)
        if harness.link.command_length:
            commands_by_cycle[cycle] = bytes(harness.driver.take_command())
        harness.emulator.receive(commands_by_cycle.get(cycle - delay_cycles, b""))
    assert len(commands_by_cycle) == 2
    assert harness.cause_name is None
