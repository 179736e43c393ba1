"""Raspberry Pi Pico 2 and Pico 2 W, with the same pins as the Pico."""

CHIP = "RP2350"
SENSOR_UART = 1
SENSOR_TX_PIN = 4
SENSOR_RX_PIN = 5
RED_PIN = 10
YELLOW_PIN = 11
CYAN_PIN = 12
HEARTBEAT_PIN = 13
BUTTON_PIN = 14
SOUNDER_PIN = 15
