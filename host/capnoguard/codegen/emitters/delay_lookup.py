"""Generate the C function that maps an apnea model's score to the alarm delay."""

from capno.core.timing import MAX_SMART_DELAY_MS, PREDICTION_MS
from capno.scoring.apnea_model import is_valid_delay_table
from capnoguard.codegen.emitters.module_spec import ModuleSpec
from capnoguard.codegen.emitters.rendering import render_template
from capnoguard.codegen.emitters.table import format_c_array
from capnoguard.codegen.limits import MAX_PROBABILITY_SCALE


def has_delay_table(spec: ModuleSpec) -> bool:
    """Return whether `spec` is an apnea model: one probability, and a valid DELAYS_MS constant."""
    scale = spec.program.output_scale
    if len(spec.program.results) != 1 or scale % 1 or scale > MAX_PROBABILITY_SCALE:
        return False
    return is_valid_delay_table(spec.constants.get("DELAYS_MS"))


def generate_c_delay_lookup(spec: ModuleSpec) -> str:
    """Return the C source of `NAME_delay_ms`, which matches the firmware's interpolation."""
    delays_ms = spec.constants["DELAYS_MS"]
    return render_template(
        "delay.c.jinja",
        name=spec.name,
        array=format_c_array("int32_t", f"{spec.name}_delays_ms", delays_ms),
        count=len(delays_ms),
        scale=int(spec.program.output_scale),
        min_delay_ms=PREDICTION_MS,
        max_delay_ms=MAX_SMART_DELAY_MS,
    )
