// The part of Arduino's interface that the sketches use, on simavr, with recorded input.
// For each cycle, input.txt has a byte count and the bytes. The first is also the level of pin 7.
// It prints pins 2 to 5 after each cycle, and finally the peak RAM use in bytes.

#include <avr/io.h>
#include <avr/pgmspace.h>
#include <avr/sleep.h>
#include <stddef.h>
#include <stdint.h>

#define LOW 0
#define HIGH 1
#define INPUT 0
#define OUTPUT 1
#define INPUT_PULLUP 2
#define UNUSED_RAM_MARK 0xA5

static const uint8_t recorded_input[] PROGMEM = {
#include "input.txt"
};
static const uint8_t *next_input = recorded_input;
static const uint8_t *cycle_end;
static uint32_t now_ms;
static uint8_t output_pins;
extern uint8_t __heap_start;

struct RecordedSerial {
    void begin(uint32_t) {}
    int available() { return cycle_end - next_input; }
    int read() { return pgm_read_byte(next_input++); }
    void write(const uint8_t *, size_t) {}
} Serial1;

inline uint32_t millis() { return now_ms; }
inline void pinMode(uint8_t, uint8_t) {}
inline int digitalRead(uint8_t pin) { return pin == 7 ? pgm_read_byte(next_input) : HIGH; }
inline void digitalWrite(uint8_t pin, uint8_t level) { output_pins = (uint8_t)(output_pins | level << (pin - 2)); }
void setup();
void loop();

static void write_character(int character) {
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = (uint8_t)character;
}

static void write_number(uint16_t value) {
    write_character('=');
    for (int shift = 12; shift >= 0; shift -= 4) {
        int digit = value >> shift & 15;
        write_character(digit + (digit < 10 ? '0' : 'a' - 10));
    }
    write_character('\n');
}

int main() {
    UCSR0B = _BV(TXEN0);
    for (volatile uint8_t *byte = &__heap_start; (uint16_t)byte < SP; byte++) {
        *byte = UNUSED_RAM_MARK;
    }
    setup();
    while (next_input != recorded_input + sizeof recorded_input) {
        uint8_t count = pgm_read_byte(next_input++);
        cycle_end = next_input + count;
        now_ms += 50;
        output_pins = 0;
        loop();
        next_input = cycle_end;
        write_number(output_pins);
    }
    uint16_t unused_bytes = 0;
    while ((&__heap_start)[unused_bytes] == UNUSED_RAM_MARK) {
        unused_bytes++;
    }
    write_number((uint16_t)(RAMEND + 1 - RAMSTART - unused_bytes));
    sleep_mode(); // with interrupts off, this exits simavr
}
