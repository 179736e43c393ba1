"""Print the bundled models' predictions for 300 apneas and 60 maximal doses, on either Python."""

import apnea_capnogram
import apnea_full

from capno.compat import heap_lock, heap_unlock
from capno.core.prediction.predictor import ApneaPredictor
from capno.scoring.apnea_model import load_apnea_models

APNEA_COUNT = 300
MAX_DOSE = [20000, 500] + [0] * 10


class Listener:
    model_name = b""

    def on_pattern_change(self, pattern, start_s):
        pass

    def on_prediction(self, model, probability_permille):
        Listener.model_name = model.name


def main():
    models = load_apnea_models({"apnea_full": apnea_full, "apnea_capnogram": apnea_capnogram})
    predictor = ApneaPredictor(models[0], models[1], Listener())
    predictor.patient.age_years = 70
    predictor.patient.sleep_apnea = 1
    results = [None] * (2 * APNEA_COUNT)
    now_s = 0
    heap_lock()
    for index in range(APNEA_COUNT):
        predictor.patterns.add_breath(now_s, 3800, 120)
        now_s += 5 + index * 37 % 200
        if index % 4 == 0 and index >= 60:
            predictor.doses.add_dose(index, now_s - 3, MAX_DOSE)
        predictor.patterns.start_apnea(now_s)
        results[2 * index] = predictor.predict_permille()
        results[2 * index + 1] = predictor.smart_delay_ms
        now_s += 15 + index * 13 % 40
        predictor.patterns.end_apnea(now_s)
    predictor.patterns.mark_unknown(now_s)
    heap_unlock()
    assert min(results) >= 0
    assert Listener.model_name == b"full"
    print(*results)


main()
