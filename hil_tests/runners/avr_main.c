/* Read records from flash and write the outputs to the UART. Sleeping with interrupts off exits simavr. */
#include <avr/io.h>
#include <avr/pgmspace.h>
#include <avr/sleep.h>

#include "entry.h"

static const uint8_t records[] PROGMEM = {
#include "records.txt"
};

static void write_character(char character) {
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = (uint8_t)character;
}

int main(void) {
    UCSR0B = _BV(TXEN0);
    for (const uint8_t *next = records; next != records + sizeof records; next += sizeof(struct record)) {
        struct record record;
        int32_t words[WORD_COUNT];
        entry(memcpy_P(&record, next, sizeof record), words);
        for (int index = 0; index < WORD_COUNT; index++) {
            write_character('=');
            for (int shift = 28; shift >= 0; shift -= 4) {
                int digit = (int)((uint32_t)words[index] >> shift & 15);
                write_character((char)(digit + (digit < 10 ? '0' : 'a' - 10)));
            }
            write_character('\n');
        }
    }
    sleep_mode();
}
