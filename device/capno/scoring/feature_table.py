"""The names and scales of the apnea models' features, in the order of the core's feature array."""

from capno.scoring.drugs import DRUG_NAMES, DRUGS

# Each name ends in its unit.
FEATURE_NAMES = (
    "state_runs",
    "previous_state_normal",
    "previous_state_s",
    "apneas",
    "previous_event_s",
    "since_previous_event_s",
    "first_event",
    "typical_apnea_s",
    "breathing_gap_s",
    "since_first_dose_s",
    "since_last_dose_s",
    "last_dose_at_s",
    "doses",
    "drug_effect_mg",
    "age_years",
    "bmi",
    "female",
    "sleep_apnea",
    "asa_3_or_more",
) + DRUG_NAMES

# The integer steps per unit. A drug's total has two decimals at most.
FEATURE_SCALES = {name: 1 for name in FEATURE_NAMES}
FEATURE_SCALES.update({"typical_apnea_s": 10, "drug_effect_mg": 100, "bmi": 10})
FEATURE_SCALES.update({drug: 10 ** min(DRUGS[drug][2], 2) for drug in DRUG_NAMES})
