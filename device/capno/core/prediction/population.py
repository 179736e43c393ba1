"""The patients that an apnea model was trained on."""

from capno.compat import TYPE_CHECKING
from capno.core.prediction.doses import DRUG_COUNT
from capno.core.prediction.features import AGE_FEATURE, FIRST_DRUG_FEATURE

if TYPE_CHECKING:
    from array import array


class TrainingPopulation:
    _min_age_years: int
    _max_age_years: int
    _drug_mask: int  # bit N is set if the model accepts drug N

    def __init__(self, min_age_years: int, max_age_years: int, drug_mask: int) -> None:
        self._min_age_years = min_age_years
        self._max_age_years = max_age_years
        self._drug_mask = drug_mask

    def includes_age(self, age_years: int) -> bool:
        """Return whether `age_years` is in range. A negative value, for an unknown age, is."""
        return age_years < 0 or self._min_age_years <= age_years <= self._max_age_years

    def includes_patient(self, features: "array[int]") -> bool:
        """Return whether the age and every drug given in `features` are in the population."""
        for drug in range(DRUG_COUNT):
            if features[FIRST_DRUG_FEATURE + drug] > 0 and not self._drug_mask >> drug & 1:
                return False
        return self.includes_age(features[AGE_FEATURE])
