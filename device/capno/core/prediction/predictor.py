"""The probability that an apnea lasts 30 s or more."""

from array import array

from capno.compat import TYPE_CHECKING
from capno.core.codes import PATTERN_APNEA, UNKNOWN_VALUE
from capno.core.prediction.doses import MAX_DOSES, DoseHistory
from capno.core.prediction.features import FEATURE_COUNT, MISSING_FEATURE, compute_features
from capno.core.prediction.patient import Patient
from capno.core.prediction.patterns import PatternTracker
from capno.core.prediction.policy import convert_to_permille, interpolate_delay_ms
from capno.core.timing import PREDICTION_MS

if TYPE_CHECKING:
    from capno.core.listener import Listener
    from capno.core.prediction.model import ApneaModel


class ApneaPredictor:
    """Holds the patient's details, doses and history, and scores an apnea from them."""

    patient: Patient
    doses: DoseHistory
    patterns: PatternTracker
    is_faulty: bool  # latched: after a model has failed, no apnea is scored until a restart
    smart_delay_ms: int  # for the last score
    _full_model: "ApneaModel"
    _capnogram_model: "ApneaModel"
    _features: "array[int]"
    _listener: "Listener"

    def __init__(
        self, full_model: "ApneaModel", capnogram_model: "ApneaModel", listener: "Listener"
    ) -> None:
        self.patient = Patient()
        self.doses = DoseHistory(MAX_DOSES)
        self.patterns = PatternTracker(listener)
        self.is_faulty = full_model.is_faulty or capnogram_model.is_faulty
        self.smart_delay_ms = PREDICTION_MS
        self._full_model = full_model
        self._capnogram_model = capnogram_model
        self._features = array("i", [0] * FEATURE_COUNT)
        self._listener = listener

    def reset_patient(self, now_s: int) -> None:
        self.patient.reset()
        self.doses.reset()
        self.patterns.reset(now_s)

    def is_age_outside_population(self) -> bool:
        """Return whether the patient's age rules out a score."""
        if self.is_faulty:
            return False
        return not self._capnogram_model.population.includes_age(self.patient.age_years)

    def predict_permille(self) -> int:
        """Score the current apnea with the full model if it applies, or else the capnogram model.

        Return the probability in thousandths, and set `smart_delay_ms`. Return UNKNOWN_VALUE if no
        model applies or a model has failed.
        """
        history = self.patterns.history
        if self.is_faulty or self.is_age_outside_population() or history.pattern != PATTERN_APNEA:
            return UNKNOWN_VALUE
        compute_features(history, self.doses, self.patient, self._features)
        if self._load_inputs(self._full_model):
            return self._run_model(self._full_model)
        if self._load_inputs(self._capnogram_model):
            return self._run_model(self._capnogram_model)
        return UNKNOWN_VALUE

    def _load_inputs(self, model: "ApneaModel") -> bool:
        """Fill `model.inputs`. Return False if one is unknown, or the model does not apply."""
        if model.input_count == 0 or not model.population.includes_patient(self._features):
            return False
        for index in range(model.input_count):
            value = self._features[model.feature_indices[index]]
            if value == MISSING_FEATURE:
                return False
            model.inputs[index] = value
        return True

    def _run_model(self, model: "ApneaModel") -> int:
        score = model.compute_score()
        if score < 0 or score > model.output_scale:
            self.is_faulty = True
            return UNKNOWN_VALUE
        probability_permille = convert_to_permille(score, model.output_scale)
        self.smart_delay_ms = interpolate_delay_ms(model.delays_ms, probability_permille)
        self._listener.on_prediction(model, probability_permille)
        return probability_permille
