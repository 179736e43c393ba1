"""The entered details of the current patient. They are held in RAM only."""

from capno.core.codes import UNKNOWN_VALUE


class Patient:
    """A detail that was not entered is UNKNOWN_VALUE, and is never scored as a number."""

    age_years: int
    female: int  # 0 or 1
    bmi_tenths: int
    asa: int  # physical status class, 1 to 5
    sleep_apnea: int  # 0 or 1

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.age_years = UNKNOWN_VALUE
        self.female = UNKNOWN_VALUE
        self.bmi_tenths = UNKNOWN_VALUE
        self.asa = UNKNOWN_VALUE
        self.sleep_apnea = UNKNOWN_VALUE
