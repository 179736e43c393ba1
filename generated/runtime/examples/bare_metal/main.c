/* A complete alarm for a Capnostat 5 or LoFlo, without an operating system. */

#include "board.h"
#include "capnoguard.h"

#define PRESSURE_MMHG 760
#define OXYGEN_PERCENT 16

static capnoguard_t state;
static capnoguard_capnostat_t decoder;

int main(void) {
    board_init(CAPNOGUARD_CAPNOSTAT_BAUD);
    bool is_unplanned = board_was_reset_unplanned();
    /* The reference amplitude while monitoring is required, and otherwise 0. */
    int32_t stored_cmmhg = board_read_stored_word();

    capnoguard_options_t options = {.disable_models = is_unplanned};
    capnoguard_init_with_options(&state, CAPNOGUARD_UPDATE_PERIOD_MS, &options);
    capnoguard_use_capnostat(&state, &decoder, PRESSURE_MMHG, OXYGEN_PERCENT);
    if (is_unplanned || stored_cmmhg != 0) {
        capnoguard_report_restart(&state, !is_unplanned, stored_cmmhg);
    }

    for (;;) {
        uint8_t bytes[CAPNOGUARD_MAX_READ_BYTES];
        uint32_t elapsed_ms = board_wait_for_cycle();
        size_t count = board_read_sensor(bytes, sizeof bytes);
        capnoguard_update_from_bytes(&state, bytes, count, elapsed_ms);
        board_write_outputs(capnoguard_get_outputs(&state));
        if (elapsed_ms > 0) { /* with a stopped clock, no alarm would ever start */
            board_feed_watchdog();
        }

        board_write_sensor(bytes, capnoguard_take_sensor_command(&state, bytes));
        if (board_take_button_press()) {
            capnoguard_acknowledge(&state);
        }
        bool is_required = capnoguard_is_monitoring_required(&state);
        if (is_required != (stored_cmmhg != 0)) {
            stored_cmmhg = is_required ? capnoguard_get_reference_cmmhg(&state) : 0;
            board_write_stored_word(stored_cmmhg);
        }
    }
}
