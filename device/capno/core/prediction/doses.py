"""The boluses given to the patient, and their estimated effect."""

from array import array

from capno.compat import const

DRUG_COUNT = const(12)  # `capno.scoring.drugs` names them, and gives their units
MIDAZOLAM = const(0)  # in micrograms
_FENTANYL = const(1)  # in micrograms
MAX_DOSES = const(100)  # on a device

_MAX_ACTING_DOSES = const(32)  # older doses count in the totals, but not in the effect
_PEAK_EFFECT_S = const(300)
_MIDAZOLAM_PER_FENTANYL = const(40)  # the study's typical bolus paired 1 mg with 25 ug
_MAX_DOSE_AGE_S = const(86400)


class DoseHistory:
    """A dose has an index, in order of entry. A withdrawn dose keeps its index and its id."""

    dose_count: int  # including withdrawn doses
    ids: "array[int]"  # by dose index
    times_s: "array[int]"  # by dose index
    amounts: "array[int]"  # at dose index * DRUG_COUNT + drug
    active_count: int
    active_indices: "array[int]"  # of the doses that are not withdrawn, in order of time
    _totals: "array[int]"  # by drug, of the active doses

    def __init__(self, capacity: int) -> None:
        self.ids = array("i", [0] * capacity)
        self.times_s = array("i", [0] * capacity)
        self.amounts = array("h", bytes(2 * capacity * DRUG_COUNT))
        self.active_indices = array("i", [0] * capacity)
        self._totals = array("i", [0] * DRUG_COUNT)
        self.reset()

    def reset(self) -> None:
        self.dose_count = 0
        self.active_count = 0
        for drug in range(DRUG_COUNT):
            self._totals[drug] = 0

    def find_dose(self, dose_id: int) -> int:
        """Return the index of the dose with `dose_id`, or -1."""
        for dose_index in range(self.dose_count):
            if self.ids[dose_index] == dose_id:
                return dose_index
        return -1

    def get_amount(self, dose_index: int, drug: int) -> int:
        return self.amounts[dose_index * DRUG_COUNT + drug]

    def add_dose(self, dose_id: int, time_s: int, amounts: "array[int]") -> None:
        """Record a dose with an amount for each drug. `dose_count` must be under the capacity."""
        dose_index = self.dose_count
        self.dose_count += 1
        self.ids[dose_index] = dose_id
        self.times_s[dose_index] = time_s
        for drug in range(DRUG_COUNT):
            self.amounts[dose_index * DRUG_COUNT + drug] = amounts[drug]
            self._totals[drug] += amounts[drug]

        position = self.count_doses_until(time_s)  # a dose may be entered late
        for later in range(self.active_count, position, -1):
            self.active_indices[later] = self.active_indices[later - 1]
        self.active_indices[position] = dose_index
        self.active_count += 1

    def withdraw_dose(self, dose_index: int) -> bool:
        """Remove a dose from the totals and the effect. Return False if it was already removed."""
        kept_count = 0
        for position in range(self.active_count):
            if self.active_indices[position] != dose_index:
                self.active_indices[kept_count] = self.active_indices[position]
                kept_count += 1
        if kept_count == self.active_count:
            return False
        self.active_count = kept_count
        for drug in range(DRUG_COUNT):
            self._totals[drug] -= self.get_amount(dose_index, drug)
        return True

    def count_doses_until(self, time_s: int) -> int:
        """Return the number of active doses that were given at or before `time_s`."""
        count = self.active_count
        while count > 0 and self.get_time_s(count - 1) > time_s:
            count -= 1
        return count

    def get_time_s(self, position: int) -> int:
        """Return the time of the active dose at `position`, in order of time."""
        return self.times_s[self.active_indices[position]]

    def compute_total(self, drug: int, given_count: int) -> int:
        """Return the amount of `drug` in the first `given_count` active doses."""
        total = self._totals[drug]
        for position in range(given_count, self.active_count):
            total -= self.get_amount(self.active_indices[position], drug)
        return total

    def compute_effect_ug(self, time_s: int) -> int:
        """Return the midazolam equivalent of the midazolam and fentanyl acting at `time_s`."""
        effect_ug = 0
        first_position = max(0, self.active_count - _MAX_ACTING_DOSES)
        for position in range(first_position, self.count_doses_until(time_s)):
            dose_index = self.active_indices[position]
            equivalent_ug = self.get_amount(dose_index, MIDAZOLAM)
            equivalent_ug += self.get_amount(dose_index, _FENTANYL) * _MIDAZOLAM_PER_FENTANYL
            age_s = min(time_s - self.times_s[dose_index], _MAX_DOSE_AGE_S)
            effect_ug += equivalent_ug * _compute_acting_permille(age_s) // 1000
        return effect_ug


def _compute_acting_permille(age_s: int) -> int:
    """Return 4 t p / (t + p)^2 in thousandths, for the age t and the time p of the peak effect.

    It is 0 at first and 1000 at the peak, and has a long tail. It is not a pharmacokinetic model.
    """
    fraction_permille = 1000 * age_s // (age_s + _PEAK_EFFECT_S)
    return fraction_permille * (1000 - fraction_permille) // 250
