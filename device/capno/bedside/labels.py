"""The screen's text. A headline has at most 11 characters, and a detail line 21.

A detail line must make sense without its headline, because the details of all alarms rotate.
"""

# Each alarm's headline, and its detail if it has no cause.
ALARMS = {
    b"apnea": (b"APNEA", b"NO BREATH"),
    b"no_breath_yet": (b"NO BREATH", b"NO BREATH SEEN YET"),
    b"apnea_predicted": (b"EARLY APNEA", b"APNEA MAY GO ON"),
    b"weak_breaths": (b"WEAK BREATH", b"BREATHS HAVE SHRUNK"),
    b"etco2_high": (b"CO2 HIGH", b"ETCO2 ABOVE LIMIT"),
    b"etco2_low": (b"CO2 LOW", b"ETCO2 BELOW LIMIT"),
    b"rate_high": (b"RATE HIGH", b"RATE ABOVE LIMIT"),
    b"rate_low": (b"RATE LOW", b"RATE BELOW LIMIT"),
    b"rebreathing": (b"REBREATHING", b"CO2 IN INHALED GAS"),
    b"sensor_fault": (b"SENSOR", b"SENSOR FAULT"),
    b"sensor_notice": (b"SENSOR BUSY", b"SENSOR BUSY"),
    b"model_fault": (b"MODEL FAULT", b"MODEL FAULT"),
    b"not_scored": (b"NOT SCORED", b"NO RISK: 15 S TIMER"),
    b"restart": (b"RESTARTED", b"DOSES AND AGE LOST"),
    b"settings_fault": (b"SETTINGS", b"SETTINGS FAULT"),
    b"self_test_failed": (b"DO NOT USE", b"SELF-TEST FAILED"),
    b"screen_fault": (b"SCREEN", b"SCREEN FAULT"),
}
# Any other cause is shown as the console spells it.
CAUSES = {
    b"silent": b"SENSOR UNPLUGGED?",
    b"garbled": b"SENSOR DATA GARBLED",
    b"starting": b"SENSOR STARTING",
    b"warming_up": b"SENSOR WARMING UP",
    b"zeroing": b"SENSOR ZEROING",
    b"asleep": b"SENSOR ASLEEP",
    b"too_hot": b"SENSOR TOO HOT",
    b"too_slow": b"SENSOR TOO SLOW",
    b"temperature": b"SENSOR TEMPERATURE",
    b"hardware_error": b"SENSOR BROKEN",
    b"demo_mode": b"SENSOR IN DEMO MODE",
    b"not_ready_in_time": b"SENSOR NOT READY",
    b"apnea": b"NO MODEL: 15 S TIMER",
    b"breath": b"BREATH MODEL FAULT",
    b"power_loss": b"POWER LOST: NO DOSES",
    b"advisory": b"ESTIMATES STOPPED",
    b"age": b"BY AGE: 15 S TIMER",
    b"damaged": b"SETTINGS LOST",
    b"newer_version": b"SETTINGS TOO NEW",
    b"not_saved": b"SETTINGS NOT SAVED",
}
STATES = {
    b"warming_up": (b"WARMING UP", b"NOT MONITORING"),
    b"standby": (b"STANDBY", b"NOT MONITORING"),
    b"waiting": (b"WAITING", b"FOR THE FIRST BREATH"),
    b"monitoring": (b"MONITORING", b""),
}
AUDIO_PAUSED = b"SOUND PAUSED"
UNCONFIRMED = b"SAME PATIENT?"
# By the main button's prompt.
END_CASE_PROMPTS = (
    (b"", b""),
    (b"END CASE?", b"HOLD AGAIN TO END"),
    (b"END CASE", b"RELEASE TO END CASE"),
)

ETCO2 = (b"ETCO2", b"MMHG")
RATE = (b"RATE", b"/MIN")
APNEA_DURATION = (b"APNEA", b"SEC")
RISK = (b"RISK", b"%")
SIMULATED_RISK = (b"RISK", b"%SIM")
