"""The settings that decide alarms, and which values apply while the patient is unconfirmed."""

from capno.compat import const

POLICY_SMART = const(0)
POLICY_GATE = const(1)  # a probability threshold
POLICY_FIXED = const(2)


class AlarmSettings:
    """docs/console.md describes each setting, and `capno.settings` holds its range."""

    policy: int
    gate_probability: int  # thousandths
    fixed_s: int
    apnea_s: int
    etco2_low_mmhg: int
    etco2_high_mmhg: int
    rate_low_bpm: int
    rate_high_bpm: int
    inspired_high_mmhg: int
    limit_delay_s: int
    pause_s: int  # the duration of an audio pause

    def __init__(self) -> None:
        self.policy = POLICY_SMART
        self.gate_probability = 400
        self.fixed_s = 20
        self.apnea_s = 30
        self.etco2_low_mmhg = 8
        self.etco2_high_mmhg = 60
        self.rate_low_bpm = 6
        self.rate_high_bpm = 50
        self.inspired_high_mmhg = 8
        self.limit_delay_s = 15
        self.pause_s = 120

    def copy_from(self, other: "AlarmSettings") -> None:
        self.policy = other.policy
        self.gate_probability = other.gate_probability
        self.fixed_s = other.fixed_s
        self.apnea_s = other.apnea_s
        self.etco2_low_mmhg = other.etco2_low_mmhg
        self.etco2_high_mmhg = other.etco2_high_mmhg
        self.rate_low_bpm = other.rate_low_bpm
        self.rate_high_bpm = other.rate_high_bpm
        self.inspired_high_mmhg = other.inspired_high_mmhg
        self.limit_delay_s = other.limit_delay_s
        self.pause_s = other.pause_s

    def restrict_to(self, other: "AlarmSettings") -> None:
        """Replace each timer and limit with that of `other` where `other` alarms sooner."""
        is_fixed_sooner = self.policy != POLICY_FIXED or other.fixed_s < self.fixed_s
        if other.policy == POLICY_FIXED and is_fixed_sooner:
            self.policy = POLICY_FIXED
            self.fixed_s = other.fixed_s
        self.apnea_s = min(self.apnea_s, other.apnea_s)
        self.etco2_low_mmhg = max(self.etco2_low_mmhg, other.etco2_low_mmhg)
        self.etco2_high_mmhg = min(self.etco2_high_mmhg, other.etco2_high_mmhg)
        self.rate_low_bpm = max(self.rate_low_bpm, other.rate_low_bpm)
        self.rate_high_bpm = min(self.rate_high_bpm, other.rate_high_bpm)
        self.inspired_high_mmhg = min(self.inspired_high_mmhg, other.inspired_high_mmhg)
        self.limit_delay_s = min(self.limit_delay_s, other.limit_delay_s)


class PatientSettings:
    """The settings of the current patient, who may have been replaced without notice.

    While the patient is unconfirmed, `effective` holds the stricter of `current` and `fresh`, so
    that no alarm comes later than on a device that was just switched on. To change a setting,
    write it to both `current` and `fresh`, and call `update_effective`.
    """

    current: AlarmSettings
    fresh: AlarmSettings  # the defaults, with the changes since the patient became unconfirmed
    effective: AlarmSettings
    is_patient_unconfirmed: bool
    _defaults: AlarmSettings

    def __init__(self, current: AlarmSettings, defaults: AlarmSettings) -> None:
        self.current = current
        self.fresh = AlarmSettings()
        self.effective = AlarmSettings()
        self._defaults = defaults
        self.reset()

    def reset(self) -> None:
        """Restore the defaults for a new patient."""
        self.current.copy_from(self._defaults)
        self.confirm_patient()

    def mark_patient_unconfirmed(self) -> None:
        self.fresh.copy_from(self._defaults)
        self.is_patient_unconfirmed = True
        self.update_effective()

    def confirm_patient(self) -> None:
        self.is_patient_unconfirmed = False
        self.update_effective()

    def update_effective(self) -> None:
        self.effective.copy_from(self.current)
        if self.is_patient_unconfirmed:
            self.effective.restrict_to(self.fresh)
