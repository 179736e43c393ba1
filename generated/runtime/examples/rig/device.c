/* An alarm that runs as a process, for c_adapter.py to drive. Usage: device SENSOR STORED_CMMHG
 *
 * Each line of standard input is a request:
 *     cycle HEX           run 50 ms on the sensor's bytes; "-" means none
 *     set SETTING VALUE   change a capnoguard_setting_t
 *     a command's name    see COMMANDS
 * Each event is a line of standard output, and a cycle ends with "end OUTPUTS STORED_CMMHG HEX".
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "capnoguard.h"

#define PRESSURE_MMHG 760
#define OXYGEN_PERCENT 16

static capnoguard_t state;

static const struct {
    const char *name;
    void (*run)(capnoguard_t *state);
} COMMANDS[] = {
    {"pause", capnoguard_pause_audio},
    {"acknowledge", capnoguard_acknowledge},
    {"standby", capnoguard_enter_standby},
    {"resume", capnoguard_resume},
    {"same_patient", capnoguard_confirm_patient},
    {"new_patient", capnoguard_start_new_patient},
    {"end_case", capnoguard_end_case},
};

static void print_alarm(void *context, capnoguard_alarm_t alarm, uint8_t priority,
    uint8_t previous_priority, capnoguard_cause_t cause) {
    (void)context;
    printf("alarm %d %d %d %d\n", (int)alarm, priority, previous_priority, (int)cause);
}

static void print_audio_pause(void *context, bool is_paused) {
    (void)context;
    printf("audio_pause %d\n", is_paused);
}

static void print_state(void *context, capnoguard_operating_state_t operating_state) {
    (void)context;
    printf("state %d\n", (int)operating_state);
}

static void print_breath(void *context, const capnoguard_breath_t *breath, int32_t onset_ago_ms) {
    (void)context;
    (void)onset_ago_ms;
    printf("breath %ld\n", (long)breath->etco2_cmmhg);
}

static void print_prediction(void *context, capnoguard_model_t model, int32_t probability_permille,
    const int16_t *inputs, size_t input_count) {
    (void)context;
    (void)inputs;
    (void)input_count;
    printf("prediction %d %ld\n", (int)model, (long)probability_permille);
}

static capnoguard_status_t select_decoder(const char *sensor) {
    static capnoguard_capnostat_t capnostat;
    static capnoguard_masimo_t masimo;
    static capnoguard_sprintir_t sprintir;
    static capnoguard_capnostream_t capnostream;
    if (strcmp(sensor, "capnostat") == 0) {
        return capnoguard_use_capnostat(&state, &capnostat, PRESSURE_MMHG, OXYGEN_PERCENT);
    }
    if (strcmp(sensor, "masimo") == 0) {
        return capnoguard_use_masimo(&state, &masimo, PRESSURE_MMHG, OXYGEN_PERCENT);
    }
    if (strcmp(sensor, "sprintir") == 0) {
        return capnoguard_use_sprintir(&state, &sprintir, PRESSURE_MMHG, OXYGEN_PERCENT);
    }
    if (strcmp(sensor, "capnostream") == 0) {
        return capnoguard_use_capnostream(&state, &capnostream, PRESSURE_MMHG, OXYGEN_PERCENT);
    }
    return CAPNOGUARD_ERROR_INVALID_ARGUMENT;
}

static void run_cycle(const char *hex) {
    uint8_t bytes[CAPNOGUARD_MAX_READ_BYTES];
    size_t count = 0;
    while (count < sizeof bytes && sscanf(hex + 2 * count, "%2hhx", &bytes[count]) == 1) {
        count++;
    }
    capnoguard_update_from_bytes(&state, bytes, count, CAPNOGUARD_UPDATE_PERIOD_MS);

    long stored_cmmhg = 0;
    if (capnoguard_is_monitoring_required(&state)) {
        stored_cmmhg = capnoguard_get_reference_cmmhg(&state);
    }
    printf("end %d %ld ", capnoguard_get_outputs(&state), stored_cmmhg);
    count = capnoguard_take_sensor_command(&state, bytes);
    for (size_t index = 0; index < count; index++) {
        printf("%02x", bytes[index]);
    }
    printf("\n");
    fflush(stdout);
}

static capnoguard_status_t run_command(const char *line) {
    int setting;
    int value;
    if (sscanf(line, "set %d %d", &setting, &value) == 2) {
        return capnoguard_set_setting(&state, (capnoguard_setting_t)setting, value);
    }
    if (strcmp(line, "accept_breaths") == 0) {
        return capnoguard_accept_breaths(&state);
    }
    for (size_t index = 0; index < sizeof COMMANDS / sizeof COMMANDS[0]; index++) {
        if (strcmp(line, COMMANDS[index].name) == 0) {
            COMMANDS[index].run(&state);
            return CAPNOGUARD_OK;
        }
    }
    return CAPNOGUARD_ERROR_INVALID_ARGUMENT;
}

int main(int argument_count, char **arguments) {
    static const capnoguard_listener_t listener = {
        .on_alarm_change = print_alarm,
        .on_audio_pause_change = print_audio_pause,
        .on_state_change = print_state,
        .on_breath = print_breath,
        .on_prediction = print_prediction,
    };
    capnoguard_options_t options = {.listener = &listener};
    capnoguard_init_with_options(&state, CAPNOGUARD_UPDATE_PERIOD_MS, &options);
    if (argument_count != 3 || select_decoder(arguments[1]) != CAPNOGUARD_OK) {
        fprintf(stderr, "usage: device capnostat|masimo|sprintir|capnostream STORED_CMMHG\n");
        return 2;
    }
    int32_t stored_cmmhg = atoi(arguments[2]);
    if (stored_cmmhg != 0) {
        capnoguard_report_restart(&state, true, stored_cmmhg);
    }

    char line[2 * CAPNOGUARD_MAX_READ_BYTES + 16];
    while (fgets(line, sizeof line, stdin)) {
        line[strcspn(line, "\n")] = '\0';
        if (strncmp(line, "cycle ", 6) == 0) {
            run_cycle(line + 6);
        } else if (run_command(line) != CAPNOGUARD_OK) {
            printf("rejected\n");
        }
    }
    return 0;
}
