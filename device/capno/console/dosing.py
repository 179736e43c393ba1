"""The `dose` and `withdraw` commands. Each is idempotent, so that the host can resend it."""

from array import array

from capno.compat import TYPE_CHECKING
from capno.console.fields import format_field, write_field
from capno.core.prediction.doses import MAX_DOSES
from capno.scoring.drugs import DRUG_NAMES, DRUGS, STUDY_DRUGS

if TYPE_CHECKING:
    from capno.console.fields import Field
    from capno.runtime import Runtime

WITHDRAW_FIELDS: "dict[str, Field]" = {"id": (0, 999999999, 0)}
DOSE_FIELDS: "dict[str, Field]" = {
    drug: (0, maximum, decimals) for drug, (_, maximum, decimals) in DRUGS.items()
}
DOSE_FIELDS.update(WITHDRAW_FIELDS)
DOSE_FIELDS["ago_s"] = (0, 14400, 0)


def record_dose(runtime: "Runtime", values: "dict[str, int]") -> None:
    """Record a dose from the `values` of DOSE_FIELDS. Raise ValueError if it is rejected."""
    doses = runtime.controller.predictor.doses
    amounts = array("h", [values.get(drug, 0) for drug in DRUG_NAMES])
    if "id" not in values or not any(amounts):
        raise ValueError("a dose needs an id, and an amount such as midazolam_mg or fentanyl_ug")
    dose_index = doses.find_dose(values["id"])
    if dose_index >= 0:
        for drug, amount in enumerate(amounts):
            if doses.get_amount(dose_index, drug) != amount:
                raise ValueError("id=%d was used for a different dose" % values["id"])
        return
    if doses.dose_count == MAX_DOSES:
        raise ValueError("a patient can have at most %d doses" % MAX_DOSES)
    doses.add_dose(values["id"], runtime.clock.seconds - values.get("ago_s", 0), amounts)
    _report_dose(runtime, values)


def _report_dose(runtime: "Runtime", values: "dict[str, int]") -> None:
    given_drugs = sorted(drug for drug in DRUG_NAMES if values.get(drug))
    arguments = [
        key + "=" + format_field(values[key], DOSE_FIELDS[key]) for key in ["id"] + given_drugs
    ]
    runtime.log.add_entry(b"dose", " ".join(arguments).encode(), None, values.get("ago_s", 0))
    runtime.events.begin_event(b"dose")
    for key in sorted(DOSE_FIELDS):
        if key in given_drugs or key in STUDY_DRUGS or key not in DRUGS:
            write_field(runtime.events, key, values.get(key, 0), DOSE_FIELDS[key])
    runtime.events.end_event()


def withdraw_dose(runtime: "Runtime", values: "dict[str, int]") -> None:
    """Withdraw the dose whose id is in `values`. Raise ValueError if there is no such dose."""
    doses = runtime.controller.predictor.doses
    dose_id = values.get("id", -1)
    dose_index = doses.find_dose(dose_id)
    if dose_index < 0:
        raise ValueError("withdraw needs the id of one of this patient's doses")
    if doses.withdraw_dose(dose_index):
        runtime.log.add_entry(b"withdrawn", ("id=%d" % dose_id).encode())
        runtime.events.begin_event(b"withdrawn")
        runtime.events.write_number(b"id", dose_id)
        runtime.events.end_event()
