"""One CO2 waveform, in the table layouts that monitors and laboratory software write."""

import math
from datetime import datetime, timedelta

import numpy as np

DURATION_S = 60


def synthesize_co2(time_s, peak=38.0):
    """Return a smooth capnogram of 12 breaths per minute, from 0 to `peak`."""
    return np.round(peak / 2 * (1 - np.tanh(6 * np.cos(2 * np.pi * time_s / 5))), 2)


def format_table(header, row, rate_hz=50, start="2024-03-04 09:30", packet_size=1, peak=38.0):
    """Return the `header` lines and one line per sample. A packet's samples share a timestamp.

    `row` is a format string, or a function, of these fields: `t` (seconds), `at` (a datetime),
    `i` (the sample index), `co2`, and `n` (a channel that is not CO2).
    """
    format_row = row if callable(row) else row.format
    start_time = datetime.fromisoformat(start)
    sample_times_s = np.arange(int(DURATION_S * rate_hz)) / rate_hz
    co2_values = synthesize_co2(sample_times_s, peak).tolist()
    lines = list(header)
    for index, co2 in enumerate(co2_values):
        timestamp_s = (index - index % packet_size) / rate_hz
        timestamp = start_time + timedelta(seconds=timestamp_s)
        other_value = round(math.sin(index), 3)
        lines.append(format_row(t=timestamp_s, at=timestamp, i=index, co2=co2, n=other_value))
    return "".join(f"{line}\n" for line in lines)


def _use_decimal_commas(text):
    return text.replace(".", ",")


_LABCHART_HEADER = [
    "Interval=\t0.02 s",
    "DateFormat=",
    "ChannelTitle=\tO2\tCO2",
    "Range=\t5.0 V\t10.000 V",
    "UnitName=\t*\tmmHg",
]
_BIOPAC_HEADER = ["run 4.acq", "20 msec/sample", "2 channels", "CO2", "mmHg", "Belt", "Volts"]
_CAPNOSTREAM_HEADER = [
    "Report\tContinuous",
    "Created\tMar 04,24 09:30:00 AM",
    "Date\tTime\tEtCO₂\tCO₂ Wave\tNote",
    "\t\tmmHg\tmmHg",
]
_UNIT_OPTION = {"unit": "mmHg"}

# By description: a function that returns the text, and the options needed to read it.
LAYOUTS = {
    "whole seconds past noon": (
        lambda: format_table(
            _CAPNOSTREAM_HEADER,
            "{at:%b %d,%y}\t{at:%I:%M:%S %p}\t37\t{co2}\tok",
            20,
            "2024-03-04 12:59:40",
        ),
        {},
    ),
    "whole seconds past midnight, from mid-second": (
        lambda: format_table(
            _CAPNOSTREAM_HEADER,
            "{at:%b %d,%y}\t{at:%I:%M:%S %p}\t37\t{co2}",
            20,
            "2024-12-31 23:59:30.6",
        ),
        {},
    ),
    "whole seconds at a rate that is not an integer": (
        lambda: format_table(["time,co2_mmhg"], "{at:%X},{co2}", 62.5),
        {},
    ),
    "a clock past midnight": (
        lambda: format_table(["time,co2_mmhg"], "{at:%X.%f},{co2}", 50, "2024-03-04 23:59:45"),
        {},
    ),
    "a clock without leading zeros": (
        lambda: format_table(
            ["time,co2_mmhg"], "{at.hour}:{at.minute}:{at.second},{co2}", 20, "2024-03-04 09:08:45"
        ),
        {},
    ),
    "a clock of twelve hours": (
        lambda: format_table(
            ["time,co2_mmhg"], "{at:%I:%M:%S.%f},{co2}", 50, "2024-03-04 12:59:45"
        ),
        {},
    ),
    "minutes and seconds past the hour": (
        lambda: format_table(["time,co2_mmhg"], "{at:%M:%S.%f},{co2}", 50, "2024-03-04 09:59:45"),
        {},
    ),
    "dates of either order past midnight": (
        lambda: format_table(
            ["stamp;CO2 (mmHg)"], "{at:%d/%m/%y %X,%f};{co2}", 50, "2024-03-04 23:59:45"
        ),
        {},
    ),
    "a change of zone": (
        lambda: format_table(
            ["time,co2_mmhg"],
            lambda t, at, co2, **_: (
                f"{at + timedelta(hours=t > 30):%FT%X.%f}+0{1 + (t > 30)}:00,{co2}"
            ),
        ),
        {},
    ),
    "a duration past 24 h": (
        lambda: format_table(
            ["elapsed,co2_mmhg"],
            lambda t, co2, **_: f"{23 + (t >= 30)}:{59 * (t < 30):02}:{(t + 30) % 60:05.2f},{co2}",
        ),
        {},
    ),
    "a duration in days": (
        lambda: format_table(
            ["elapsed\tco2_mmhg"], lambda t, co2, **_: f"{timedelta(seconds=86380 + t)}\t{co2}"
        ),
        {},
    ),
    "milliseconds since 1970": (
        lambda: format_table(
            ["timestamp,co2_mmhg"], lambda i, co2, **_: f"{1_700_000_000_000 + 20 * i},{co2}"
        ),
        {},
    ),
    "times rounded below the rate": (
        lambda: format_table(["time_s,co2_mmhg"], "{t:.2f},{co2}", 300),
        {},
    ),
    "a timestamp on the first row of each packet": (
        lambda: format_table(
            ["time_s,co2_mmhg"],
            lambda t, i, co2, **_: f"{'' if i % 10 else t},{co2}",
            packet_size=10,
        ),
        {},
    ),
    "packets with no header": (
        lambda: format_table([], "{at:%d-%m-%Y %X.%f},{i},{co2},", 62.5, packet_size=16),
        {"column": 3, **_UNIT_OPTION},
    ),
    "whole seconds with no header": (
        lambda: format_table([], "{at:%x %I:%M:%S %p},{co2},", 25),
        {"column": "2", **_UNIT_OPTION},
    ),
    "settings above the numbers": (lambda: format_table(_LABCHART_HEADER, "{t}\t{n}\t{co2}"), {}),
    "settings, decimal commas and comments": (
        lambda: _use_decimal_commas(
            format_table(
                _LABCHART_HEADER,
                lambda t, n, co2, i, **_: f"{t}\t{n}\t{co2}" + "\t#* mask on" * (i % 900 == 0),
            )
        ),
        {},
    ),
    "settings and no time": (
        lambda: format_table(_LABCHART_HEADER, "{n}\t{co2}"),
        {"file_rate_hz": 50},
    ),
    "settings and a column of dates": (
        lambda: format_table(_LABCHART_HEADER, "{t}\t{at:%x}\t{n}\t{co2}"),
        {},
    ),
    "channels listed above, and counts": (
        lambda: format_table(
            [*_BIOPAC_HEADER, "min\tCH1\tCH2\t", "\t3000\t3000\t"],
            lambda t, co2, n, **_: f"{t / 60:g}\t{co2}\t{n}\t",
        ),
        {"column": "ch1", **_UNIT_OPTION},
    ),
    "channels listed above, and no time": (
        lambda: format_table([*_BIOPAC_HEADER, "CH1,CH2,", "3000,3000,"], "{co2},{n},"),
        {"column": 1, "file_rate_hz": 50, **_UNIT_OPTION},
    ),
    "an empty row below the counts": (
        lambda: format_table([*_BIOPAC_HEADER, "CH1,CH2,", "3000,3000,", ""], "{co2},{n},"),
        {"column": 1, "file_rate_hz": 50, **_UNIT_OPTION},
    ),
    "no time, and empty rows below": (
        lambda: format_table(["co2_mmhg,pleth"], "{co2},{n}") + ",\n" * 40_000,
        {"file_rate_hz": 50},
    ),
    "counts above integers": (
        lambda: format_table([*_BIOPAC_HEADER, "CH1,CH2,", "3000,3000,"], "{co2:g},{n:g},"),
        {"column": 1, "file_rate_hz": 50, **_UNIT_OPTION},
    ),
    "the date after the time": (
        lambda: format_table(
            ["'Time and date','CO2'", "'hh:mm:ss.mmm dd/mm/yyyy','mmHg'"],
            "'[{at:%X.%f %d/%m/%Y}]',{co2}",
            50,
            "2024-03-04 23:59:45",
        ),
        {},
    ),
    "counts in words": (
        lambda: format_table(
            [*_BIOPAC_HEADER, "sec,CH1,CH2,", ",3000 samples,3000 samples,"], "{t},{co2},{n},"
        ),
        {"column": 2, **_UNIT_OPTION},
    ),
    "quoted names and units": (
        lambda: format_table(
            ["'Elapsed time','II','CO2'", "'hh:mm:ss.mmm','mV','mmHg'"], "'0:{t:06.3f}',{n},{co2}"
        ),
        {},
    ),
    "a device before the name": (
        lambda: format_table([",Time,Vent/ETCO2,Vent/CO2"], "{i},{t},37,{co2}"),
        _UNIT_OPTION,
    ),
    "names in another language": (
        lambda: _use_decimal_commas(
            format_table(["Zeit (s);Kohlendioxid (kPa)"], "{t};{co2}", peak=38 / 7.50062)
        ),
        {"column": "Kohlendioxid"},
    ),
    "a count before a time of another name": (
        lambda: format_table(["No,Zeit [s],CO2 (mmHg)"], "{i},{t},{co2}"),
        {},
    ),
    "a serial terminal's timestamps": (
        lambda: format_table([], "{at:%X.%f} -> {co2}"),
        {"column": 3, **_UNIT_OPTION},
    ),
    "spaces": (lambda: format_table(["# time_s pleth co2_mmhg"], "  {t:8.2f} {n:7} {co2:6}"), {}),
    "spaces and no header": (
        lambda: format_table([], "{n} {co2}"),
        {"column": 2, "file_rate_hz": 50, **_UNIT_OPTION},
    ),
    "no header and an empty row": (
        lambda: format_table([], "{t},{co2}").replace("\n", "\n\n", 1),
        {"column": 2, **_UNIT_OPTION},
    ),
    "a date on the first row only": (
        lambda: format_table(
            ["Date,Time,CO2 (mmHg)"],
            lambda at, i, co2, **_: f"{'' if i else at.date()},{at:%X.%f},{co2}",
            50,
            "2024-03-04 23:59:45",
        ),
        {},
    ),
    "a pressure and a fraction": (
        lambda: format_table(["Time;PCO2 /mmHg;FCO2 /%"], "{t};{co2};1"),
        {},
    ),
    "one bare column": (lambda: format_table([], "{co2}"), {"file_rate_hz": 50, **_UNIT_OPTION}),
    "one column with decimal commas": (
        lambda: _use_decimal_commas(format_table(["CO2 [mmHg]"], "{co2}")),
        {"file_rate_hz": 50},
    ),
    "doubled line ends": (
        lambda: format_table(["co2_mmhg"], "{co2}").replace("\n", "\r\r\n"),
        {"file_rate_hz": 50},
    ),
    "a wrong time column": (
        lambda: format_table(["time,co2_mmhg"], "{n},{co2}"),
        {"file_rate_hz": 50},
    ),
    "percent signs": (lambda: format_table(["time,CO2"], "{t},{co2}%", peak=5), {}),
    "parts per million": (
        lambda: format_table(
            ["millis,co2_ppm"], lambda i, co2, **_: f"{20 * i},{co2:.0f}", peak=50_000
        ),
        {},
    ),
    "one signal in two units": (
        lambda: format_table(
            ["time_s,co2_mmhg,co2_kpa"], lambda t, co2, **_: f"{t},{co2},{co2 / 7.5:.2f}"
        ),
        {},
    ),
    "a waveform named as end-tidal": (
        lambda: format_table(["time_s,EtCO2 (mmHg)"], "{t},{co2}"),
        {},
    ),
    "volts beside the calibrated signal": (
        lambda: format_table(["time_s,CO2 (V),CO2 (mmHg)"], "{t},{n},{co2}"),
        {},
    ),
}
