// An apnea alarm for a Capnostat 5 or LoFlo on Serial1, with three lights, a sounder and a button.
// It needs 6 KB of RAM, which a Mega 2560, a Zero or a Pico has.
// examples/bare_metal adds a watchdog, and the alarm for a restart with a patient attached.

#include <capnoguard.h>

const uint8_t RED_PIN = 2;
const uint8_t YELLOW_PIN = 3;
const uint8_t CYAN_PIN = 4;
const uint8_t SOUNDER_PIN = 5;  // an active buzzer
const uint8_t BUTTON_PIN = 6;   // to ground
const int32_t PRESSURE_MMHG = 760;
const int32_t OXYGEN_PERCENT = 16;
const uint8_t DEBOUNCE_CYCLES = 2;

capnoguard_t state;
capnoguard_capnostat_t decoder;
uint8_t received[CAPNOGUARD_MAX_READ_BYTES];
size_t received_count = 0;
uint32_t last_update_ms = 0;
uint8_t pressed_cycles = 0;

void setup() {
  pinMode(RED_PIN, OUTPUT);
  pinMode(YELLOW_PIN, OUTPUT);
  pinMode(CYAN_PIN, OUTPUT);
  pinMode(SOUNDER_PIN, OUTPUT);
  pinMode(BUTTON_PIN, INPUT_PULLUP);
  capnoguard_init(&state, CAPNOGUARD_UPDATE_PERIOD_MS);
  capnoguard_use_capnostat(&state, &decoder, PRESSURE_MMHG, OXYGEN_PERCENT);
  Serial1.begin(CAPNOGUARD_CAPNOSTAT_BAUD);
  last_update_ms = millis();
}

void loop() {
  while (received_count < sizeof received && Serial1.available() > 0) {
    received[received_count++] = (uint8_t)Serial1.read();
  }
  uint32_t elapsed_ms = millis() - last_update_ms;
  if (elapsed_ms < CAPNOGUARD_UPDATE_PERIOD_MS) {
    return;
  }
  last_update_ms += elapsed_ms;
  capnoguard_update_from_bytes(&state, received, received_count, elapsed_ms);
  received_count = 0;

  uint8_t outputs = capnoguard_get_outputs(&state);
  digitalWrite(RED_PIN, outputs & CAPNOGUARD_OUTPUT_RED ? HIGH : LOW);
  digitalWrite(YELLOW_PIN, outputs & CAPNOGUARD_OUTPUT_YELLOW ? HIGH : LOW);
  digitalWrite(CYAN_PIN, outputs & CAPNOGUARD_OUTPUT_CYAN ? HIGH : LOW);
  digitalWrite(SOUNDER_PIN, outputs & CAPNOGUARD_OUTPUT_SOUND ? HIGH : LOW);

  uint8_t command[CAPNOGUARD_MAX_COMMAND_BYTES];
  size_t command_count = capnoguard_take_sensor_command(&state, command);
  Serial1.write(command, command_count);

  // A press acknowledges once, so a stuck button cannot silence a later alarm.
  if (digitalRead(BUTTON_PIN) == HIGH) {
    pressed_cycles = 0;
  } else if (pressed_cycles < DEBOUNCE_CYCLES && ++pressed_cycles == DEBOUNCE_CYCLES) {
    capnoguard_acknowledge(&state);
  }
}
