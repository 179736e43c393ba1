// MicroPython bindings for a model's generated C.
// native.py defines the macros FEATURE_COUNT, RESULT_COUNT, SCORE and SCORES.
#include "py/dynruntime.h"

int32_t SCORE(const int16_t *features);
void SCORES(const int16_t *features, int32_t *scores);

static void read_features(mp_obj_t sequence, int16_t *features) {
    for (int index = 0; index < FEATURE_COUNT; index++) {
        mp_int_t value = mp_obj_get_int(mp_obj_subscr(sequence, MP_OBJ_NEW_SMALL_INT(index), MP_OBJ_SENTINEL));
        features[index] = MAX(INT16_MIN, MIN(value, INT16_MAX));
    }
}

#if RESULT_COUNT == 1
static mp_obj_t score(mp_obj_t sequence) {
    int16_t features[FEATURE_COUNT];
    read_features(sequence, features);
    return mp_obj_new_int(SCORE(features));
}
static MP_DEFINE_CONST_FUN_OBJ_1(entry, score);
#else
static mp_obj_t scores(size_t count, const mp_obj_t *arguments) {
    int16_t features[FEATURE_COUNT];
    int32_t results[RESULT_COUNT];
    read_features(arguments[0], features);
    SCORES(features, results);
    mp_obj_t out = count > 1 ? arguments[1] : mp_obj_new_list(RESULT_COUNT, NULL);
    for (int index = 0; index < RESULT_COUNT; index++) {
        mp_obj_subscr(out, MP_OBJ_NEW_SMALL_INT(index), mp_obj_new_int(results[index]));
    }
    return out;
}
static MP_DEFINE_CONST_FUN_OBJ_VAR_BETWEEN(entry, 1, 2, scores);
#endif

mp_obj_t mpy_init(mp_obj_fun_bc_t *self, size_t n_args, size_t n_kw, mp_obj_t *args) {
    MP_DYNRUNTIME_INIT_ENTRY
    mp_store_global(RESULT_COUNT == 1 ? MP_QSTR_score : MP_QSTR_scores, MP_OBJ_FROM_PTR(&entry));
    MP_DYNRUNTIME_INIT_EXIT
}
