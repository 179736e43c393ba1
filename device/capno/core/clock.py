"""Time since boot. Milliseconds alone would overflow 31 bits in 12 days."""


class Clock:
    seconds: int
    ms: int  # 0 to 999, within the current second

    def __init__(self) -> None:
        self.seconds = 0
        self.ms = 0

    def advance(self, elapsed_ms: int) -> bool:
        """Add `elapsed_ms`, and return whether a new second began."""
        ms = self.ms + elapsed_ms
        if ms < 1000:
            self.ms = ms
            return False
        self.seconds += ms // 1000
        self.ms = ms % 1000
        return True

    def get_past_second(self, ago_ms: int) -> int:
        """Return the time `ago_ms` before now, rounded to the nearest second since boot."""
        return self.seconds + (self.ms - ago_ms + 500) // 1000
