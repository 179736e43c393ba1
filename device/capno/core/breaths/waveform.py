"""The recent capnogram, as one value in hundredths of mmHg (cmmhg) for each tick of 50 ms."""

from array import array

from capno.compat import const

TICK_MS = const(50)
FILTERED_MASK = const(1023)  # 51 s: two breaths at the slowest rate, and the baseline before them
RAW_MASK = const(31)
MEDIAN_LAG_TICKS = const(2)
FIRST_TICK = const(1 + MEDIAN_LAG_TICKS)  # when the first sample leaves the median filter
_LOOKBACK_TICKS = const(120)  # the furthest that any measurement reads before an upstroke


class WaveformBuffer:
    """Two ring buffers, indexed by `tick & FILTERED_MASK` and `tick & RAW_MASK`."""

    filtered: "array[int]"  # after a median of five ticks, which removes spikes
    raw: "array[int]"  # the last sample of each tick; MEDIAN_LAG_TICKS ahead of `filtered`
    tick: int  # the newest
    _mean_1: int  # the median filter's input one tick ago
    _mean_2: int
    _mean_3: int
    _mean_4: int

    def __init__(self) -> None:
        self.filtered = array("h", [0] * (FILTERED_MASK + 1))
        self.raw = array("h", [0] * (RAW_MASK + 1))
        self.restart(0)

    def restart(self, co2_cmmhg: int) -> None:
        """Restart at tick 0, as if the waveform had been constant at `co2_cmmhg`."""
        self.tick = 0
        self._mean_1 = co2_cmmhg
        self._mean_2 = co2_cmmhg
        self._mean_3 = co2_cmmhg
        self._mean_4 = co2_cmmhg
        for tick in range(-_LOOKBACK_TICKS, 1):
            self.filtered[tick & FILTERED_MASK] = co2_cmmhg
            self.raw[tick & RAW_MASK] = co2_cmmhg

    def add_tick(self, mean_cmmhg: int, last_sample_cmmhg: int) -> int:
        """Store the mean and the last of one tick's samples, and return the filtered value."""
        first = self._mean_1
        second = self._mean_2
        third = self._mean_3
        fourth = self._mean_4
        self._mean_1 = mean_cmmhg
        self._mean_2 = first
        self._mean_3 = second
        self._mean_4 = third

        # The lowest and the highest of the four older values cannot be the median of the five,
        # which is therefore the new value, clamped between the other two. The comparisons are
        # written out because a call to `min` or `max` is slow on MicroPython.
        if first > second:
            first = second
            second = self._mean_2
        if third > fourth:
            third = fourth
            fourth = self._mean_4
        lower = first if first > third else third
        upper = second if second < fourth else fourth
        median = mean_cmmhg
        if median < lower and median < upper:
            median = lower if lower < upper else upper
        elif median > lower and median > upper:
            median = lower if lower > upper else upper

        tick = self.tick + 1
        self.tick = tick
        self.raw[tick & RAW_MASK] = last_sample_cmmhg
        self.filtered[tick & FILTERED_MASK] = median
        return median

    def get_co2(self, tick: int) -> int:
        """Return the filtered value at `tick`, or the newest value if `tick` is in the future."""
        if tick > self.tick:
            tick = self.tick
        return self.filtered[tick & FILTERED_MASK]
