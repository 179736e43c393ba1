/* The hardware that main.c needs. Implement these functions for your microcontroller. */

#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Start the pins, a watchdog, and an 8N1 UART with an interrupt-driven receive buffer. */
void board_init(uint32_t baud);

/* Return whether the last reset was caused by the watchdog or by a fault handler. */
bool board_was_reset_unplanned(void);

/* Sleep until the next 50 ms tick, and return the milliseconds since the previous return. */
uint32_t board_wait_for_cycle(void);

/* Move up to `capacity` received bytes to `bytes` without blocking, and return their count. */
size_t board_read_sensor(uint8_t *bytes, size_t capacity);

void board_write_sensor(const uint8_t *bytes, size_t count);

/* Set the lights and the sounder from the CAPNOGUARD_OUTPUT_ bits. */
void board_write_outputs(uint8_t output_bits);

/* Return true once for each debounced press of the button. */
bool board_take_button_press(void);

void board_feed_watchdog(void);

/* Read and write one word of non-volatile memory, which is initially 0. */
int32_t board_read_stored_word(void);
void board_write_stored_word(int32_t value);

#endif
