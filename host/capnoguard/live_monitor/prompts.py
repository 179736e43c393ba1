"""The dialogs that collect a command's arguments.

A dialog is a generator. It yields each question, is sent the answer, and returns the command line,
or None if there is nothing to send.
"""

import re
from collections.abc import Generator, Mapping, Sequence

from capno.console.commands import PATIENT_FIELDS
from capno.console.dosing import DOSE_FIELDS
from capno.console.fields import parse_fields
from capno.scoring.drugs import DRUGS
from capnoguard.protocol.events import Event

Dialog = Generator[str, str, str | None]

_PATIENT_QUESTIONS = {
    "age_years": "Age, years",
    "sex": "Sex (f, m)",
    "bmi": "BMI",
    "asa": "ASA class (1 to 5)",
    "sleep_apnea": "Sleep apnea (y, n)",
}
_OTHER_DRUGS = "other_drugs"  # a count of unlisted drugs, and not an amount
# These ranges catch a mistyped digit or decimal point. They are not dosing advice.
_TYPICAL_DOSE_RANGES = {
    "midazolam_mg": (0.5, 2.5),
    "fentanyl_ug": (10, 100),
    "propofol_mg": (10, 100),
}
_MAX_TO_TYPICAL_RATIO = 5  # for other drugs, a dose over a fifth of the device's limit is unusual
_DECIMAL_COMMA = re.compile(r"(\d*),(\d\d?)")  # before three digits, it may separate thousands


def ask_patient_details() -> Dialog:
    arguments = []
    for field, question in _PATIENT_QUESTIONS.items():
        value = yield from _ask_field(question, field, PATIENT_FIELDS, extra_choices=["unknown"])
        if value:
            arguments.append(f"{field}={value}")
    if not arguments:
        return None
    return " ".join(["patient", *arguments])


def ask_dose(drugs: Sequence[str]) -> Dialog:
    """Ask for the amount of each of `drugs`, which are field names such as `fentanyl_ug`."""
    arguments = []
    for drug in drugs:
        value = yield from _ask_field(_format_dose_question(drug), drug, DOSE_FIELDS)
        if value:
            arguments.append(f"{drug}={value}")
    if not arguments:
        return None
    return (yield from _confirm_unusual_dose(" ".join(["dose", *arguments])))


def ask_other_dose() -> Dialog:
    """Ask for a drug by a prefix of its name, and then for its amount."""
    prefix = yield "Drug (the start of its name, or other)"
    while prefix:
        matches = [drug for drug in DRUGS if drug.startswith(prefix)]
        if len(matches) == 1:
            return (yield from ask_dose(matches))
        names = [drug.split("_")[0] for drug in matches or DRUGS]
        prefix = yield f"REJECTED: choose one of {', '.join(names)}. Drug"
    return None


def ask_withdrawal(doses: Sequence[Event]) -> Dialog:
    """Ask which of `doses` to withdraw. They are numbered from 1, as on the screen."""
    if not doses:
        yield "There is no dose to withdraw"
        return None
    doses_by_number = {str(number): dose for number, dose in enumerate(doses, 1)}
    answer = yield f"Number of the dose to withdraw (default {len(doses)}, the last entered)"
    while answer and answer not in doses_by_number:
        answer = yield f"REJECTED: the doses are numbered 1 to {len(doses)}. Number"
    dose = doses_by_number[answer] if answer else doses[-1]
    warning = f"Withdraw {format_dose(dose)}?"
    return (yield from ask_confirmation(warning, f"withdraw id={dose['id']:.0f}"))


def ask_confirmation(warning: str, command: str) -> Dialog:
    """Show `warning`, and return `command` only if the answer is yes."""
    answer = yield f"{warning} Type y to confirm"
    return command if answer in ("y", "yes") else None


def ask_command() -> Dialog:
    """Ask for an arbitrary console command."""
    line = yield "Command"
    if not line:
        return None
    return (yield from _confirm_unusual_dose(line))


def format_dose(dose: Event) -> str:
    """Format a dose's amounts, as in "midazolam 1.5 mg + fentanyl 25 ug"."""
    parts = []
    for drug in DRUGS:
        if drug != _OTHER_DRUGS and dose.get(drug):
            name, unit = drug.split("_")
            parts.append(f"{name} {dose[drug]:g} {unit}")
    if dose.get(_OTHER_DRUGS):
        parts.append(f"other drugs: {dose[_OTHER_DRUGS]:g}")
    return " + ".join(parts)


def _format_dose_question(drug: str) -> str:
    if drug == _OTHER_DRUGS:
        return "How many other drugs"
    name, unit = drug.split("_")
    if unit == "ug":
        unit = "micrograms"
    return f"{name.capitalize()}, {unit}"


def _ask_field(
    question: str, field: str, field_specs: Mapping[str, tuple], extra_choices: Sequence[str] = ()
) -> Generator[str, str, str | None]:
    """Ask until the firmware's parser accepts the answer. Return it, or None if it is empty.

    Validating each field at once keeps one typing error from discarding the other fields.
    """
    choices = [item for item in field_specs[field] if isinstance(item, str)]
    choices += extra_choices
    answer = yield question
    while answer:
        value = _normalize_answer(answer, choices)
        try:
            if value not in extra_choices:
                parse_fields([f"{field}={value}"], dict(field_specs))
        except ValueError as error:
            answer = yield f"REJECTED: {error}. {question}"
        else:
            return value
    return None


def _normalize_answer(answer: str, choices: Sequence[str]) -> str:
    """Convert a decimal comma to a point, or expand a prefix of one of `choices`."""
    decimal_comma = _DECIMAL_COMMA.fullmatch(answer)
    if decimal_comma:
        return ".".join(decimal_comma.groups())
    for choice in choices:
        if choice.startswith(answer):
            return choice
    return answer


def _confirm_unusual_dose(line: str) -> Dialog:
    """Return `line`, after a confirmation if it is a dose with an unusual amount."""
    unusual_amounts = _find_unusual_amounts(line)
    if not unusual_amounts:
        return line
    warning = f"UNUSUAL: {format_dose(unusual_amounts)} in one dose."
    return (yield from ask_confirmation(warning, line))


def _find_unusual_amounts(line: str) -> dict[str, float]:
    """Return the amounts in a `dose` command that are outside their typical range, by drug."""
    command_name, *arguments = line.split()
    if command_name != "dose":
        return {}
    try:
        scaled_values = parse_fields(arguments, DOSE_FIELDS)
    except ValueError:
        return {}  # the device will reject the command, and give the reason

    unusual_amounts = {}
    for drug, scaled_value in scaled_values.items():
        if drug not in DRUGS or drug == _OTHER_DRUGS or not scaled_value:
            continue
        _, scaled_max, decimals = DRUGS[drug]
        amount = scaled_value / 10**decimals
        default_range = (0, scaled_max / 10**decimals / _MAX_TO_TYPICAL_RATIO)
        low, high = _TYPICAL_DOSE_RANGES.get(drug, default_range)
        if not low <= amount <= high:
            unusual_amounts[drug] = amount
    return unusual_amounts
