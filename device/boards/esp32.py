"""An ESP32 DevKitC. The pins avoid those that the flash, PSRAM and boot straps use."""

CHIP = "ESP32"
SENSOR_UART = 2
SENSOR_TX_PIN = 22
SENSOR_RX_PIN = 23
RED_PIN = 25
YELLOW_PIN = 26
CYAN_PIN = 27
HEARTBEAT_PIN = 21
BUTTON_PIN = 32
SOUNDER_PIN = 33
