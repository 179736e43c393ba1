"""The entry button's menu: a tap shows the next item, and a hold selects it."""

from capno.compat import TYPE_CHECKING, const
from capno.console.dosing import DOSE_FIELDS
from capno.console.fields import format_field
from capno.core.codes import UNKNOWN_VALUE, WEAK_BREATHS
from capno.scoring.drugs import DRUG_NAMES

if TYPE_CHECKING:
    from typing import Any, Callable

    from capno.runtime import Runtime

    # The label, the caption above it, and the action: a console command, a function that returns a
    # submenu, or None to close the menu.
    MenuItem = tuple[str, str, Any]

_DEBOUNCE_MS = const(100)  # a shorter release does not end a press
_MIN_HOLD_MS = const(1000)
_STUCK_MS = const(5000)
_IDLE_TIMEOUT_MS = const(10000)
_RESULT_TIMEOUT_MS = const(2000)
_FIRST_DOSE_ID = const(999000000)  # `capnoguard monitor` uses lower ids
_MAX_WITHDRAWABLE_DOSES = const(10)
_MAX_CAPTION_LENGTH = const(21)
_HINT = "TAP: NEXT  HOLD: OK"
_DOSE_PRESETS = (
    ("midazolam_mg", ("0.5", "1", "2")),
    ("fentanyl_ug", ("25", "50", "100")),
    ("propofol_mg", ("10", "20", "30", "50")),
)
_CANCEL_ITEM = ("CANCEL", _HINT, None)


class EntryMenu:
    """The screen shows `label` and `caption`, which are empty while the menu is closed."""

    def __init__(self, runtime: "Runtime", run_command: "Callable[[str, list[str]], None]") -> None:
        self._runtime = runtime
        self._doses = runtime.controller.predictor.doses
        self._run_command = run_command
        self._up_ms = 0
        self._timeout_ms = 0
        self.close()

    def close(self) -> None:
        """Close the menu, and ignore any press in progress."""
        self.label = b""
        self.caption = b""
        self.is_armed = False  # releasing the button now selects the item
        self._items: "list[MenuItem] | None" = None
        self._index = 0
        self._down_ms = _STUCK_MS

    def update(self, is_down: bool, elapsed_ms: int) -> None:
        """Process the button's level in this cycle. Only the end of a press allocates."""
        if is_down:
            self._up_ms = 0
            self._down_ms = min(self._down_ms + elapsed_ms, _STUCK_MS)
            self.is_armed = self._items is not None and _MIN_HOLD_MS <= self._down_ms < _STUCK_MS
        elif self._down_ms:
            self._up_ms += elapsed_ms
            if self._up_ms >= _DEBOUNCE_MS:
                if self._down_ms < _STUCK_MS:
                    self._handle_release()
                self._down_ms = 0
                self.is_armed = False
        if self.label and not self.is_armed:
            self._timeout_ms -= elapsed_ms
            if self._timeout_ms <= 0:
                self.close()

    def _handle_release(self) -> None:
        try:
            if not self._items:
                if self._down_ms < _MIN_HOLD_MS:  # so that repeated accidental holds enter nothing
                    self._show_item(self._build_main_menu(), 0)
            elif self.is_armed:
                self._select_item(self._items[self._index])
            else:
                self._show_item(self._items, (self._index + 1) % len(self._items))
        except Exception:  # the command was rejected, or the heap is full
            self._show_result(b"REFUSED", b"NOTHING HAS CHANGED")

    def _show_item(self, items: "list[MenuItem]", index: int) -> None:
        self._items = items
        self._index = index
        self.label = items[index][0].encode()
        self.caption = items[index][1].encode()
        self._timeout_ms = _IDLE_TIMEOUT_MS

    def _select_item(self, item: "MenuItem") -> None:
        label, caption, action = item
        if action is None:
            self.close()
        elif isinstance(action, str):
            summary = (caption + " " + label).encode()
            if len(summary) > _MAX_CAPTION_LENGTH:
                summary = self.caption
            tokens = action.split()
            if tokens[0] == "dose":
                tokens.append("id=%d" % (_FIRST_DOSE_ID + self._doses.dose_count))
            self._run_command(tokens[0], tokens[1:])
            self._show_result(b"DONE", summary)
        else:
            self._show_item(action() + [_CANCEL_ITEM], 0)

    def _show_result(self, label: bytes, caption: bytes) -> None:
        self.close()
        self.label = label
        self.caption = caption
        self._timeout_ms = _RESULT_TIMEOUT_MS

    def _build_main_menu(self) -> "list[MenuItem]":
        controller = self._runtime.controller
        patient = controller.predictor.patient
        items: "list[MenuItem]" = []
        if controller.settings.is_patient_unconfirmed:
            items.append(_build_confirmed_item("SAME PERSON", "SAME PATIENT?", "same_patient"))
        for drug, amounts in _DOSE_PRESETS:
            items.append(_build_drug_item(drug, amounts))

        age_caption = "NOT ENTERED"
        if patient.age_years != UNKNOWN_VALUE:
            age_caption = "NOW %d" % patient.age_years
        items.append(("AGE", age_caption, _build_decade_menu))
        sleep_apnea_caption = "NOT ENTERED"
        if patient.sleep_apnea != UNKNOWN_VALUE:
            sleep_apnea_caption = "NOW YES" if patient.sleep_apnea else "NOW NO"
        items.append(("SLEEP APNEA", sleep_apnea_caption, _build_sleep_apnea_menu))

        if self._doses.active_count:
            items.append(("WITHDRAW", "TAKE BACK A DOSE", self._build_withdraw_menu))
        # Last, so that the gesture for a dose cannot select it by habit.
        if controller.alarms.priorities[WEAK_BREATHS]:
            items.append(_build_confirmed_item("ACCEPT", "WEAK BREATHS REAL?", "accept_breaths"))
        items.append(_CANCEL_ITEM)
        return items

    def _build_withdraw_menu(self) -> "list[MenuItem]":
        """Return an item for each of the latest doses, newest first."""
        doses = self._doses
        first_position = max(0, doses.active_count - _MAX_WITHDRAWABLE_DOSES)
        items = []
        for position in range(doses.active_count - 1, first_position - 1, -1):
            items.append(self._build_withdraw_item(doses.active_indices[position]))
        return items

    def _build_withdraw_item(self, dose_index: int) -> "MenuItem":
        doses = self._doses
        amounts = {}
        for drug, key in enumerate(DRUG_NAMES):
            if doses.get_amount(dose_index, drug):
                amounts[key] = doses.get_amount(dose_index, drug)
        key = min(amounts)
        drug_name, unit = key.split("_")
        label = format_field(amounts[key], DOSE_FIELDS[key])
        if "." in label:
            label = label.rstrip("0").rstrip(".")
        label += " " + unit
        if len(amounts) > 1:
            label += " +"
        age_minutes = (self._runtime.clock.seconds - doses.times_s[dose_index]) // 60
        caption = "%s %d MIN AGO" % (drug_name[:9], age_minutes)
        return label, caption, "withdraw id=%d" % doses.ids[dose_index]


def _build_confirmed_item(label: str, question: str, command: str) -> "MenuItem":
    """Return an item that runs `command` after a second hold, on YES."""
    return label, question, lambda: [("YES", question, command)]


def _build_drug_item(key: str, amounts: "tuple[str, ...]") -> "MenuItem":
    drug_name, unit = key.split("_")

    def build_amount_menu() -> "list[MenuItem]":
        return [(text + " " + unit, drug_name, "dose %s=%s" % (key, text)) for text in amounts]

    return drug_name, _HINT, build_amount_menu


def _build_decade_menu() -> "list[MenuItem]":
    """Return the decades from 40 to 109, and then from 0 to 39, as most patients are over 40."""
    return [_build_decade_item(first_age % 110) for first_age in range(40, 150, 10)]


def _build_decade_item(first_age: int) -> "MenuItem":
    def build_year_menu() -> "list[MenuItem]":
        ages = range(first_age, first_age + 10)
        return [("%d" % age, "AGE", "patient age_years=%d" % age) for age in ages]

    return "%d-%d" % (first_age, first_age + 9), "AGE", build_year_menu


def _build_sleep_apnea_menu() -> "list[MenuItem]":
    return [(answer, "SLEEP APNEA", "patient sleep_apnea=" + answer) for answer in ("no", "yes")]
