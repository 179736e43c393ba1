"""The apnea models' inputs at the onset of an apnea. docs/apnea-model.md defines them."""

from capno.compat import TYPE_CHECKING, const
from capno.core.codes import PATTERN_NORMAL, UNKNOWN_VALUE
from capno.core.prediction.doses import DRUG_COUNT, MIDAZOLAM

if TYPE_CHECKING:
    from array import array

    from capno.core.prediction.doses import DoseHistory
    from capno.core.prediction.history import PatternHistory
    from capno.core.prediction.patient import Patient

MISSING_FEATURE = const(-1)  # no feature is negative
MAX_FEATURE_VALUE = const(32767)
_MAX_BREATHING_GAP_S = const(600)

# Indices in the feature array. `capno.scoring.feature_table` has the names, in this order.
_STATE_RUNS = const(0)
_PREVIOUS_STATE_NORMAL = const(1)
_PREVIOUS_STATE_S = const(2)
_APNEAS = const(3)
_PREVIOUS_EVENT_S = const(4)
_SINCE_PREVIOUS_EVENT_S = const(5)
_FIRST_EVENT = const(6)
_TYPICAL_APNEA_S = const(7)
_BREATHING_GAP_S = const(8)
_SINCE_FIRST_DOSE_S = const(9)
_SINCE_LAST_DOSE_S = const(10)
_LAST_DOSE_AT_S = const(11)
_DOSES = const(12)
_DRUG_EFFECT_MG = const(13)
AGE_FEATURE = const(14)
_BMI = const(15)
_FEMALE = const(16)
_SLEEP_APNEA = const(17)
_ASA_3_OR_MORE = const(18)
FIRST_DRUG_FEATURE = const(19)  # the total of each drug follows
FEATURE_COUNT = FIRST_DRUG_FEATURE + DRUG_COUNT


def compute_features(
    history: "PatternHistory", doses: "DoseHistory", patient: "Patient", features: "array[int]"
) -> None:
    """Fill `features` for the apnea that `history` has just entered.

    Each value is MISSING_FEATURE, or from 0 to MAX_FEATURE_VALUE.
    """
    for index in range(FEATURE_COUNT):
        features[index] = MISSING_FEATURE
    _compute_history_features(history, features)
    _compute_dose_features(doses, history.start_s, features)
    _compute_patient_features(patient, features)
    for index in range(FEATURE_COUNT):
        if features[index] > MAX_FEATURE_VALUE:
            features[index] = MAX_FEATURE_VALUE
        elif features[index] == UNKNOWN_VALUE:
            features[index] = MISSING_FEATURE


def _compute_history_features(history: "PatternHistory", features: "array[int]") -> None:
    onset_s = history.start_s
    features[_STATE_RUNS] = history.run_count
    features[_PREVIOUS_STATE_NORMAL] = history.previous_pattern == PATTERN_NORMAL
    features[_PREVIOUS_STATE_S] = history.previous_duration_s
    features[_APNEAS] = history.apnea_count
    features[_TYPICAL_APNEA_S] = history.get_mean_apnea_tenths_s()

    features[_PREVIOUS_EVENT_S] = history.last_event_duration_s
    features[_FIRST_EVENT] = history.last_event_duration_s == 0
    features[_SINCE_PREVIOUS_EVENT_S] = 0
    if history.last_event_duration_s > 0:
        features[_SINCE_PREVIOUS_EVENT_S] = onset_s - history.last_event_end_s

    # A first apnea gets the longest gap: the time since monitoring began says nothing on a device.
    features[_BREATHING_GAP_S] = _MAX_BREATHING_GAP_S
    if history.last_apnea_end_s != UNKNOWN_VALUE:
        features[_BREATHING_GAP_S] = min(onset_s - history.last_apnea_end_s, _MAX_BREATHING_GAP_S)


def _compute_dose_features(doses: "DoseHistory", onset_s: int, features: "array[int]") -> None:
    given_count = doses.count_doses_until(onset_s)
    if given_count == 0:
        return
    first_dose_s = doses.get_time_s(0)
    last_dose_s = doses.get_time_s(given_count - 1)
    features[_SINCE_FIRST_DOSE_S] = onset_s - first_dose_s
    features[_SINCE_LAST_DOSE_S] = onset_s - last_dose_s
    features[_LAST_DOSE_AT_S] = last_dose_s - first_dose_s
    features[_DOSES] = given_count
    features[_DRUG_EFFECT_MG] = doses.compute_effect_ug(onset_s) // 10
    for drug in range(DRUG_COUNT):
        total = doses.compute_total(drug, given_count)
        if drug == MIDAZOLAM:  # from micrograms to hundredths of a mg, so that a whole case fits
            total = (total + 5) // 10
        features[FIRST_DRUG_FEATURE + drug] = total


def _compute_patient_features(patient: "Patient", features: "array[int]") -> None:
    features[AGE_FEATURE] = patient.age_years
    features[_BMI] = patient.bmi_tenths
    features[_FEMALE] = patient.female
    features[_SLEEP_APNEA] = patient.sleep_apnea
    if patient.asa != UNKNOWN_VALUE:
        features[_ASA_3_OR_MORE] = patient.asa >= 3
