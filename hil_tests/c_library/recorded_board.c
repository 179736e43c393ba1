/* The bare-metal example's board, on an emulated Cortex-M. The test supplies the symbols below. */

#include "board.h"

/* For each cycle, a byte count and the sensor's bytes. */
extern const uint8_t recorded_input[];
/* The test reads one byte of output bits for each cycle, and stops after the last. */
extern volatile uint8_t output_register;

static const uint8_t *next_input;

void board_init(uint32_t baud) {
    (void)baud;
    next_input = recorded_input;
}

size_t board_read_sensor(uint8_t *bytes, size_t capacity) {
    size_t count = *next_input++;
    for (size_t index = 0; index < count && index < capacity; index++) {
        bytes[index] = *next_input++;
    }
    return count;
}

void board_write_outputs(uint8_t output_bits) { output_register = output_bits; }
bool board_was_reset_unplanned(void) { return false; }
uint32_t board_wait_for_cycle(void) { return 50; }
void board_write_sensor(const uint8_t *bytes, size_t count) { (void)bytes, (void)count; }
bool board_take_button_press(void) { return false; }
void board_feed_watchdog(void) {}
int32_t board_read_stored_word(void) { return 0; }
void board_write_stored_word(int32_t value) { (void)value; }
