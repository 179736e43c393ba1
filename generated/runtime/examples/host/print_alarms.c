/* Play 20 s of synthetic breathing and then an apnea, and print each alarm. */

#include <stdio.h>

#include "capnoguard.h"

#define SAMPLE_PERIOD_MS 10
#define BREATHING_MS 20000
#define DURATION_MS 55000

/* Return a trapezoid of 38 mmHg, at 15 breaths a minute. */
static int16_t generate_sample(long time_ms) {
    long phase_ms = time_ms % 4000;
    if (time_ms >= BREATHING_MS || phase_ms < 1800) {
        return 0;
    }
    if (phase_ms < 2000) {
        return (int16_t)(19 * (phase_ms - 1800));
    }
    return (int16_t)(phase_ms < 3800 ? 3800 : 19 * (4000 - phase_ms));
}

int main(void) {
    static capnoguard_t state;
    uint8_t priorities[CAPNOGUARD_ALARM_COUNT] = {0};

    capnoguard_init(&state, SAMPLE_PERIOD_MS);
    for (long time_ms = SAMPLE_PERIOD_MS; time_ms <= DURATION_MS; time_ms += SAMPLE_PERIOD_MS) {
        capnoguard_add_sample(&state, generate_sample(time_ms));
        if (time_ms % CAPNOGUARD_UPDATE_PERIOD_MS != 0) {
            continue;
        }
        capnoguard_update(&state, CAPNOGUARD_UPDATE_PERIOD_MS);
        for (int alarm = 0; alarm < CAPNOGUARD_ALARM_COUNT; alarm++) {
            uint8_t priority = capnoguard_get_priority(&state, (capnoguard_alarm_t)alarm);
            if (priority != priorities[alarm]) {
                priorities[alarm] = priority;
                printf("%ld ms: alarm %d has priority %d\n", time_ms, alarm, priority);
            }
        }
    }
    return priorities[CAPNOGUARD_ALARM_APNEA] == CAPNOGUARD_PRIORITY_HIGH ? 0 : 1;
}
