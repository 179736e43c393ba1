/* Check the public interface as a C caller uses it, in either configuration. */

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "capnoguard.h"

#define PRIORITY(name) capnoguard_get_priority(state, CAPNOGUARD_ALARM_##name)
#define CAUSE(name) capnoguard_get_cause(state, CAPNOGUARD_ALARM_##name)

static capnoguard_t *state; /* on the heap, without zeroing */
static int breath_count;
static int prediction_count;
static capnoguard_model_t last_model;

static void on_breath(void *context, const capnoguard_breath_t *breath, int32_t onset_ago_ms) {
    assert(context == &breath_count && breath->etco2_cmmhg == 3800 && onset_ago_ms > 1000);
    breath_count++;
}

static void on_prediction(void *context, capnoguard_model_t model, int32_t probability_permille,
                          const int16_t *inputs, size_t input_count) {
    assert(context && probability_permille <= 1000 && inputs[input_count - 1] >= 0);
    last_model = model;
    prediction_count++;
}

static void start(uint16_t period_ms, bool disable_models) {
    static const capnoguard_listener_t listener = {.on_breath = on_breath, .on_prediction = on_prediction};
    capnoguard_options_t options = {&listener, &breath_count, disable_models};
    memset(state, 0xA5, sizeof *state);
    breath_count = prediction_count = 0;
    capnoguard_init_with_options(state, period_ms, &options);
    assert(PRIORITY(SELF_TEST_FAILED) == 0 && PRIORITY(MODEL_FAULT) == disable_models);
}

/* Move CO2 toward target_cmmhg, and hold it there. */
static void play(int target_cmmhg, int duration_ms) {
    static int co2_cmmhg;
    for (int time_ms = 10; time_ms <= duration_ms; time_ms += 10) {
        co2_cmmhg += 190 * ((co2_cmmhg < target_cmmhg) - (co2_cmmhg > target_cmmhg));
#if !CAPNOGUARD_EXTERNAL_BREATHS
        capnoguard_add_sample(state, (int16_t)co2_cmmhg);
#endif
        if (time_ms % 50 == 0) {
            capnoguard_update(state, 50);
        }
    }
}

static void breathe(int count) {
    for (int index = 0; index < count; index++) {
        play(0, 2000);
#if CAPNOGUARD_EXTERNAL_BREATHS
        assert(capnoguard_start_breath(state, 0, false) == CAPNOGUARD_OK);
        play(3800, 2000);
        assert(capnoguard_end_breath(state, 2000, 0, 3800, 0, 150) == CAPNOGUARD_OK);
#else
        play(3800, 2000);
#endif
    }
}

static void check_apnea(void) {
    start(10, false);
    breathe(5);
    play(0, 14500);
    assert(breath_count == 5 && PRIORITY(APNEA_PREDICTED) == 0);
    assert(capnoguard_get_probability_permille(state) == CAPNOGUARD_UNKNOWN);
    play(0, 10500);
    assert(PRIORITY(APNEA_PREDICTED) == 2 && prediction_count == 1);
    assert(last_model == CAPNOGUARD_MODEL_CAPNOGRAM && capnoguard_get_probability_permille(state) > 0);
    play(0, 4500);
    assert(PRIORITY(APNEA) == 0 && capnoguard_get_apnea_ms(state) >= 29500);
    play(0, 500);
    assert(PRIORITY(APNEA) == 3 && capnoguard_get_outputs(state) & CAPNOGUARD_OUTPUT_RED);
    assert(capnoguard_accept_breaths(state) == CAPNOGUARD_ERROR_APNEA_ACTIVE);
    capnoguard_acknowledge(state);
    capnoguard_start_new_patient(state);
    assert(PRIORITY(APNEA) == 3);
    capnoguard_end_case(state);
    assert(PRIORITY(APNEA) == 0 && capnoguard_get_operating_state(state) == CAPNOGUARD_STATE_STANDBY);
    capnoguard_resume(state);
    capnoguard_update(state, UINT32_MAX);
    assert(PRIORITY(NO_BREATH_YET) == 3);
    assert(capnoguard_get_priority(state, (capnoguard_alarm_t)CAPNOGUARD_ALARM_COUNT) == 0);
}

static void check_restart_without_models(void) {
    start(10, true);
    capnoguard_report_restart(state, true, 0);
    assert(PRIORITY(RESTART) == 3 && CAUSE(RESTART) == CAPNOGUARD_CAUSE_POWER_LOSS);
    assert(capnoguard_is_monitoring_required(state) && capnoguard_get_reference_cmmhg(state) == 3600);
    breathe(5);
    play(0, 15050);
    assert(PRIORITY(APNEA_PREDICTED) == 2 && prediction_count == 0);
}

static void check_settings(void) {
    start(10, false);
    assert(capnoguard_set_setting(state, CAPNOGUARD_SETTING_APNEA_S, 31) == CAPNOGUARD_ERROR_INVALID_ARGUMENT);
    assert(capnoguard_set_setting(state, (capnoguard_setting_t)11, 10) == CAPNOGUARD_ERROR_INVALID_ARGUMENT);
    assert(capnoguard_set_setting(state, CAPNOGUARD_SETTING_ETCO2_LOW_MMHG, 60) == CAPNOGUARD_ERROR_LIMITS_OVERLAP);
    assert(capnoguard_get_setting(state, CAPNOGUARD_SETTING_ETCO2_LOW_MMHG) == 8);
    assert(capnoguard_set_setting(state, CAPNOGUARD_SETTING_APNEA_S, 20) == CAPNOGUARD_OK);
    capnoguard_save_settings(state);
    assert(capnoguard_set_setting(state, CAPNOGUARD_SETTING_APNEA_S, 12) == CAPNOGUARD_OK);
    breathe(3);
    play(0, 12000);
    assert(PRIORITY(APNEA) == 3);
    capnoguard_start_new_patient(state);
    assert(capnoguard_get_setting(state, CAPNOGUARD_SETTING_APNEA_S) == 20);
}

static void check_patient(void) {
    int16_t amounts[CAPNOGUARD_DRUG_COUNT] = {0};
    start(10, false);
    assert(capnoguard_set_patient_detail(state, CAPNOGUARD_DETAIL_ASA, 6) == CAPNOGUARD_ERROR_INVALID_ARGUMENT);
    assert(capnoguard_set_patient_detail(state, CAPNOGUARD_DETAIL_AGE_YEARS, 5) == CAPNOGUARD_OK);
    assert(PRIORITY(NOT_SCORED) == 1);
    const int32_t details[] = {60, 1, 275, 2, 0};
    for (int detail = 0; detail < 5; detail++) {
        assert(capnoguard_set_patient_detail(state, (capnoguard_detail_t)detail, details[detail]) == CAPNOGUARD_OK);
    }
    assert(capnoguard_add_dose(state, 0, 0, amounts) == CAPNOGUARD_ERROR_INVALID_ARGUMENT);
    amounts[CAPNOGUARD_DRUG_FENTANYL] = 501;
    assert(capnoguard_add_dose(state, 0, 0, amounts) == CAPNOGUARD_ERROR_INVALID_ARGUMENT);
    amounts[CAPNOGUARD_DRUG_FENTANYL] = 25;
    assert(capnoguard_add_dose(state, 0, -1, amounts) == CAPNOGUARD_ERROR_INVALID_ARGUMENT);
    for (int dose_id = 0; dose_id < CAPNOGUARD_MAX_DOSES; dose_id++) {
        assert(capnoguard_add_dose(state, dose_id, 60, amounts) == CAPNOGUARD_OK);
    }
    assert(capnoguard_add_dose(state, 0, 60, amounts) == CAPNOGUARD_OK);
    assert(capnoguard_add_dose(state, 999, 0, amounts) == CAPNOGUARD_ERROR_TOO_MANY_DOSES);
    amounts[CAPNOGUARD_DRUG_MIDAZOLAM] = 1000;
    assert(capnoguard_add_dose(state, 0, 60, amounts) == CAPNOGUARD_ERROR_DOSE_ID_IN_USE);
    assert(capnoguard_withdraw_dose(state, 999) == CAPNOGUARD_ERROR_INVALID_ARGUMENT);
    assert(capnoguard_withdraw_dose(state, 1) == CAPNOGUARD_OK);
    breathe(5);
    play(0, 16000);
    assert(PRIORITY(NOT_SCORED) == 0 && prediction_count == 1 && last_model == CAPNOGUARD_MODEL_FULL);
}

static void check_sensor_condition(void) {
    start(10, false);
    breathe(3);
    capnoguard_set_sensor_condition(state, CAPNOGUARD_CAUSE_ZEROING);
    play(0, 100);
    assert(PRIORITY(SENSOR_NOTICE) == 1 && PRIORITY(SENSOR_FAULT) == 0);
    capnoguard_set_sensor_condition(state, CAPNOGUARD_CAUSE_CHECK_ADAPTER);
    play(0, 30000);
    assert(PRIORITY(SENSOR_FAULT) == 3 && CAUSE(SENSOR_FAULT) == CAPNOGUARD_CAUSE_CHECK_ADAPTER);
}

#if CAPNOGUARD_EXTERNAL_BREATHS
static void check_input(void) {
    start(10, false);
    assert(capnoguard_end_breath(state, 2000, 0, 3800, 0, 150) == CAPNOGUARD_ERROR_INVALID_ARGUMENT);
    assert(capnoguard_start_breath(state, -1, false) == CAPNOGUARD_ERROR_INVALID_ARGUMENT);
    for (int index = 0; index < 10; index++) {
        play(0, 4000);
        assert(capnoguard_start_breath(state, 0, true) == CAPNOGUARD_OK);
    }
    assert(capnoguard_end_breath(state, 0, 0, 3800, 0, 0) == CAPNOGUARD_ERROR_INVALID_ARGUMENT);
    assert(PRIORITY(WEAK_BREATHS) == 2);
    assert(capnoguard_accept_breaths(state) == CAPNOGUARD_OK && PRIORITY(WEAK_BREATHS) == 0);
    capnoguard_set_sensor_condition(state, CAPNOGUARD_CAUSE_SILENT);
    assert(capnoguard_start_breath(state, 0, false) == CAPNOGUARD_ERROR_SENSOR_NOT_READY);
}
#else
static void check_input(void) {
    static capnoguard_masimo_t decoder;
    uint8_t command[CAPNOGUARD_MAX_COMMAND_BYTES];
    const uint16_t invalid_periods_ms[] = {0, 51};
    for (int index = 0; index < 2; index++) {
        start(invalid_periods_ms[index], false);
        play(0, 50);
        assert(PRIORITY(SENSOR_FAULT) == 2 && CAUSE(SENSOR_FAULT) == CAPNOGUARD_CAUSE_TOO_SLOW);
    }
    for (int sample_count = 0; sample_count <= 5; sample_count += 5) {
        start(10, false);
        breathe(3);
        for (int cycle = 0; cycle < 60; cycle++) {
            for (int index = 0; index < sample_count; index++) {
                capnoguard_add_sample(state, CAPNOGUARD_INVALID_SAMPLE);
            }
            capnoguard_update(state, 50);
        }
        assert(CAUSE(SENSOR_FAULT) == (sample_count ? CAPNOGUARD_CAUSE_INVALID_SAMPLES : CAPNOGUARD_CAUSE_SILENT));
    }
    assert(capnoguard_use_masimo(state, &decoder, 760, 16) == CAPNOGUARD_ERROR_NEEDS_STANDBY);
    capnoguard_enter_standby(state);
    assert(capnoguard_use_masimo(state, &decoder, 1013, 16) == CAPNOGUARD_ERROR_INVALID_ARGUMENT);
    assert(capnoguard_use_masimo(state, &decoder, 760, 16) == CAPNOGUARD_OK);
    assert(capnoguard_get_zero_command(state, command) == 0);
    play(0, 20000);
    assert(capnoguard_get_zero_command(state, command) == 5 && command[2] == 0x06);
}
#endif

int main(void) {
    state = malloc(sizeof *state);
    check_apnea();
    check_restart_without_models();
    check_settings();
    check_patient();
    check_sensor_condition();
    check_input();
    free(state);
    return 0;
}
