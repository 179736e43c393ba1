"""The portable core: sensor decoders, breath detection, apnea prediction and alarms."""
