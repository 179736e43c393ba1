"""The stages that read a recording. `capnoguard.data.recordings` runs each once, in this order.

1. `formats` opens the file as a `Source`.
2. `channels` selects the CO2 channel and its unit, and any flow channel.
3. `timestamps` gives each sample its time, using `jitter` to correct late or shared timestamps.
4. `validation` converts the values to mmHg, and rejects what cannot be a capnogram.
5. `resampling` interpolates the samples onto a uniform grid.

`source` defines the types that pass between them.
"""
