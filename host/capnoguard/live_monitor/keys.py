"""Translate key presses into console commands, prompting for one field at a time."""

from collections.abc import Sequence

from capno.scoring.drugs import STUDY_DRUGS
from capnoguard.live_monitor import prompts
from capnoguard.protocol.events import Event

KEY_SUMMARY = "d dose  w withdraw  p patient  space pause  a acknowledge  ? help  q quit"
HELP_TEXT = """\
d      a dose of midazolam or fentanyl    space  pause the alarm audio
o      a dose of another drug             a      acknowledge
w      withdraw a dose                    b      accept weak breaths
p      patient details                    s      standby, or resume
n      new patient                        e      end the case
q      quit; the device keeps running     c      confirm the same patient
:      a console command, such as: set apnea_s=20, save, zero, gas ph=7.31
An empty answer skips a field. Any key closes this help."""
_CTRL_C = "\x03"
_ESCAPE = "\x1b"
_ENTER_KEYS = "\r\n"
_BACKSPACE_KEYS = "\x08\x7f"
_MAX_ANSWER_LENGTH = 200
_IMMEDIATE_COMMANDS = {" ": "pause", "a": "acknowledge"}
# The warning to confirm and the command, by key.
_CONFIRMED_COMMANDS = {
    "s": ("Standby stops the apnea alarm.", "standby"),
    "n": ("A new patient clears the details and doses.", "new_patient"),
    "e": ("Ending the case stops the apnea alarm, and clears the patient's data.", "end_case"),
    "c": ("This is the same patient as before the interruption.", "same_patient"),
    "b": (
        "The current weak breaths become the reference for normal breaths. "
        "Check the patient and the cannula first.",
        "accept_breaths",
    ),
}


class KeyHandler:
    """The state of keyboard input: the open dialog, the help text and a request to quit."""

    def __init__(self) -> None:
        self.quit_requested = False
        self.is_help_visible = False
        self._dialog: prompts.Dialog | None = None
        self._question = ""
        self._answer = ""

    @property
    def prompt(self) -> str:
        """The open question and the answer so far, or "" if no dialog is open."""
        if not self._dialog:
            return ""
        return f"{self._question}: {self._answer}█   Enter continues, Esc cancels"

    def handle_input(
        self, text: str, in_standby: bool = False, doses: Sequence[Event] = ()
    ) -> list[str]:
        """Process the characters typed since the last call, and return the completed commands.

        `doses` are those that can be withdrawn.
        """
        # An arrow key arrives as Esc followed by letters, which must not trigger commands.
        keys, escape, escape_sequence = text.partition(_ESCAPE)
        commands = []
        for key in keys:
            command = self._handle_key(key, in_standby, doses)
            if command:
                commands.append(command)
        if escape and not escape_sequence:
            self._dialog = None
            self.is_help_visible = False
        return commands

    def _handle_key(self, key: str, in_standby: bool, doses: Sequence[Event]) -> str | None:
        self.is_help_visible = False
        if key == _CTRL_C:
            self.quit_requested = True
        elif not self._dialog:
            return self._handle_shortcut(key.lower(), in_standby, doses)
        elif key in _ENTER_KEYS:
            return self._submit_answer(self._dialog)
        elif key in _BACKSPACE_KEYS:
            self._answer = self._answer[:-1]
        elif key.isprintable() and len(self._answer) < _MAX_ANSWER_LENGTH:
            self._answer += key
        return None

    def _handle_shortcut(self, key: str, in_standby: bool, doses: Sequence[Event]) -> str | None:
        """Handle a key outside a dialog. Return its command if it needs no further input."""
        match key:
            case "q":
                self.quit_requested = True
            case "?":
                self.is_help_visible = True
            case "s" if in_standby:
                return "resume"
            case "d":
                self._open_dialog(prompts.ask_dose(STUDY_DRUGS))
            case "o":
                self._open_dialog(prompts.ask_other_dose())
            case "w":
                self._open_dialog(prompts.ask_withdrawal(doses))
            case "p":
                self._open_dialog(prompts.ask_patient_details())
            case ":":
                self._open_dialog(prompts.ask_command())
            case "h":  # so that typing "help" does not trigger the shortcuts e and p
                self._open_dialog(prompts.ask_command(), initial_answer="h")
            case _ if key in _CONFIRMED_COMMANDS:
                warning, command = _CONFIRMED_COMMANDS[key]
                self._open_dialog(prompts.ask_confirmation(warning, command))
        return _IMMEDIATE_COMMANDS.get(key)

    def _open_dialog(self, dialog: prompts.Dialog, initial_answer: str = "") -> None:
        self._dialog = dialog
        self._question = next(dialog)
        self._answer = initial_answer

    def _submit_answer(self, dialog: prompts.Dialog) -> str | None:
        """Send the answer to `dialog`, and return the command if that completes it."""
        answer = self._answer.strip().lower()
        self._answer = ""
        try:
            self._question = dialog.send(answer)
        except StopIteration as completion:
            self._dialog = None
            if completion.value not in ("help", "h", "?"):
                return completion.value
            self.is_help_visible = True
        return None
