// The predictor and the alarms alone, which fit an Arduino Uno. Another device detects the breaths,
// and holds EXHALATION_PIN high during each exhalation.
// First set CAPNOGUARD_EXTERNAL_BREATHS to 1 in the library's src/capnoguard_config.h.

#include <capnoguard.h>

#if !CAPNOGUARD_EXTERNAL_BREATHS
#error "Set CAPNOGUARD_EXTERNAL_BREATHS to 1 in src/capnoguard_config.h"
#endif

const uint8_t RED_PIN = 2;
const uint8_t YELLOW_PIN = 3;
const uint8_t CYAN_PIN = 4;
const uint8_t SOUNDER_PIN = 5;     // an active buzzer
const uint8_t EXHALATION_PIN = 7;  // with a pull-down resistor, so that an open wire is no breath

capnoguard_t state;
uint32_t last_update_ms = 0;
uint32_t onset_ms = 0;
bool was_exhaling = false;

void setup() {
  pinMode(RED_PIN, OUTPUT);
  pinMode(YELLOW_PIN, OUTPUT);
  pinMode(CYAN_PIN, OUTPUT);
  pinMode(SOUNDER_PIN, OUTPUT);
  pinMode(EXHALATION_PIN, INPUT);
  capnoguard_init(&state, CAPNOGUARD_UPDATE_PERIOD_MS);
  last_update_ms = millis();
}

void loop() {
  uint32_t elapsed_ms = millis() - last_update_ms;
  if (elapsed_ms < CAPNOGUARD_UPDATE_PERIOD_MS) {
    return;
  }
  last_update_ms += elapsed_ms;
  capnoguard_update(&state, elapsed_ms);

  bool is_exhaling = digitalRead(EXHALATION_PIN) == HIGH;
  if (is_exhaling && !was_exhaling) {
    onset_ms = last_update_ms;
    capnoguard_start_breath(&state, 0, false);
  } else if (was_exhaling && !is_exhaling) {
    int32_t onset_ago_ms = (int32_t)(last_update_ms - onset_ms);
    capnoguard_end_breath(&state, onset_ago_ms, 0, CAPNOGUARD_UNKNOWN, CAPNOGUARD_UNKNOWN,
                          CAPNOGUARD_UNKNOWN);
  }
  was_exhaling = is_exhaling;

  uint8_t outputs = capnoguard_get_outputs(&state);
  digitalWrite(RED_PIN, outputs & CAPNOGUARD_OUTPUT_RED ? HIGH : LOW);
  digitalWrite(YELLOW_PIN, outputs & CAPNOGUARD_OUTPUT_YELLOW ? HIGH : LOW);
  digitalWrite(CYAN_PIN, outputs & CAPNOGUARD_OUTPUT_CYAN ? HIGH : LOW);
  digitalWrite(SOUNDER_PIN, outputs & CAPNOGUARD_OUTPUT_SOUND ? HIGH : LOW);
}
