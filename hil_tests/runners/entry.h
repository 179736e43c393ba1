/* The entry point of every C runner, which predicts, encodes and scores one record.
 * compiled_c.py defines MODEL, FEATURE_COUNT and RESULT_COUNT. */
enum { WORD_COUNT = RESULT_COUNT + FEATURE_COUNT + 1 + RESULT_COUNT };

struct record {
    float values[FEATURE_COUNT];
    int16_t features[FEATURE_COUNT + FEATURE_COUNT % 2];
};

void entry(const struct record *record, int32_t *words) {
    union { float values[RESULT_COUNT]; int32_t bits[RESULT_COUNT]; } predictions;
    int32_t *integers = words + RESULT_COUNT;
    int16_t features[FEATURE_COUNT];
    MODEL(encode)(record->values, features);
    for (int index = 0; index < FEATURE_COUNT; index++) {
        integers[index] = features[index];
    }
    integers[FEATURE_COUNT] = MODEL(outside)(record->values);
#if RESULT_COUNT == 1
    predictions.values[0] = MODEL(predict)(record->values);
    integers[FEATURE_COUNT + 1] = MODEL(score)(record->features);
#else
    MODEL(predict)(record->values, predictions.values);
    MODEL(scores)(record->features, integers + FEATURE_COUNT + 1);
#endif
    for (int index = 0; index < RESULT_COUNT; index++) {
        words[index] = predictions.bits[index];
    }
}
