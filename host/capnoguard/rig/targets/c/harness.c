/* Test scaffolding: queue the library's events for the rig, and run many cycles in one call. */

#include "capnoguard.h"

#define QUEUE_WORDS 65536
#define MAX_CYCLE_WORDS 4096 /* far more than one cycle or one command can queue */
#define BREATH_WORDS (sizeof(capnoguard_breath_t) / sizeof(int32_t))

enum { ALARM_CHANGE, AUDIO_PAUSE_CHANGE, STATE_CHANGE, BREATH, PATTERN_CHANGE, PREDICTION };

typedef int32_t (*score_function_t)(const int16_t *features);

/* core.py declares the same struct. An event is its cycle, type, argument count and arguments. */
typedef struct {
    score_function_t apnea_full, apnea_capnogram, breath_judge; /* NULL, or an injected fault */
    int32_t cycle;
    int32_t word_count;
    int32_t words[QUEUE_WORDS];
} harness_t;

static _Thread_local const harness_t *active_harness;

static void push_word(harness_t *harness, int32_t word) {
    harness->words[harness->word_count++] = word;
}

static void begin_event(harness_t *harness, int32_t type, size_t argument_count) {
    push_word(harness, harness->cycle);
    push_word(harness, type);
    push_word(harness, (int32_t)argument_count);
}

static void on_alarm_change(void *harness, capnoguard_alarm_t alarm, uint8_t priority,
                            uint8_t previous_priority, capnoguard_cause_t cause) {
    begin_event(harness, ALARM_CHANGE, 4);
    push_word(harness, (int32_t)alarm);
    push_word(harness, priority);
    push_word(harness, previous_priority);
    push_word(harness, (int32_t)cause);
}

static void on_audio_pause_change(void *harness, bool is_paused) {
    begin_event(harness, AUDIO_PAUSE_CHANGE, 1);
    push_word(harness, is_paused);
}

static void on_state_change(void *harness, capnoguard_operating_state_t operating_state) {
    begin_event(harness, STATE_CHANGE, 1);
    push_word(harness, (int32_t)operating_state);
}

static void on_breath(void *harness, const capnoguard_breath_t *breath, int32_t onset_ago_ms) {
    const int32_t *measurements = (const int32_t *)breath;
    begin_event(harness, BREATH, 1 + BREATH_WORDS);
    push_word(harness, onset_ago_ms);
    for (size_t index = 0; index < BREATH_WORDS; index++) {
        push_word(harness, measurements[index]);
    }
}

static void on_pattern_change(void *harness, capnoguard_pattern_t pattern, int32_t start_s) {
    begin_event(harness, PATTERN_CHANGE, 2);
    push_word(harness, (int32_t)pattern);
    push_word(harness, start_s);
}

static void on_prediction(void *harness, capnoguard_model_t model, int32_t probability_permille,
                          const int16_t *inputs, size_t input_count) {
    begin_event(harness, PREDICTION, 2 + input_count);
    push_word(harness, (int32_t)model);
    push_word(harness, probability_permille);
    for (size_t index = 0; index < input_count; index++) {
        push_word(harness, inputs[index]);
    }
}

static const capnoguard_listener_t listener = {
    on_alarm_change, on_audio_pause_change, on_state_change,
    on_breath,       on_pattern_change,     on_prediction,
};

/* The rig renames the library's calls of NAME_score to harness_NAME_score. */
#define INTERCEPT_SCORE(name)                                                                  \
    int32_t name##_score(const int16_t *features);                                             \
    int32_t harness_##name##_score(const int16_t *features) {                                  \
        return active_harness->name ? active_harness->name(features) : name##_score(features); \
    }
#ifdef CAPNOGUARD_APNEA_FULL_DIGEST
INTERCEPT_SCORE(apnea_full)
#endif
INTERCEPT_SCORE(apnea_capnogram)
INTERCEPT_SCORE(breath_judge)

const int32_t harness_state_bytes = sizeof(capnoguard_t);
const int32_t harness_monitor_offset = offsetof(capnoguard_t, monitor);

void harness_init(harness_t *harness, capnoguard_t *state, bool disable_models) {
    capnoguard_options_t options = {&listener, harness, disable_models};
    active_harness = harness;
    capnoguard_init_with_options(state, CAPNOGUARD_UPDATE_PERIOD_MS, &options);
}

void harness_update(harness_t *harness, capnoguard_t *state, const uint8_t *bytes, int32_t count,
                    int32_t elapsed_ms) {
    active_harness = harness;
    capnoguard_update_from_bytes(state, bytes, (size_t)count, (uint32_t)elapsed_ms);
}

/* Run up to cycle_count cycles. Cycle N receives the bytes from offsets[N] to offsets[N + 1].
 * Stop early if there is a command for the sensor, or the queue is nearly full. Return the count.
 */
int32_t harness_run_cycles(harness_t *harness, capnoguard_t *state, const uint8_t *bytes,
                           const int32_t *offsets, int32_t cycle_count) {
    int32_t index = 0;
    while (index < cycle_count && harness->word_count < QUEUE_WORDS - MAX_CYCLE_WORDS) {
        harness->cycle++;
        harness_update(harness, state, bytes + offsets[index], offsets[index + 1] - offsets[index],
                       CAPNOGUARD_UPDATE_PERIOD_MS);
        index++;
        if (state->monitor.input.link->command_length > 0) {
            break;
        }
    }
    return index;
}
