"""Raspberry Pi Pico. Pins are GPIO numbers; docs/wiring.md has the circuit."""

CHIP = "RP2040"
SENSOR_UART = 1
SENSOR_TX_PIN = 4
SENSOR_RX_PIN = 5
RED_PIN = 10
YELLOW_PIN = 11
CYAN_PIN = 12
HEARTBEAT_PIN = 13
BUTTON_PIN = 14
SOUNDER_PIN = 15
