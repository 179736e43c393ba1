import itertools
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from capno.advisors import Advisors, Estimator
from capno.advisors.blood_gas import is_impossible
from capno.breath_measurements import BreathMeasurements
from capno.console.events import EventWriter
from capno.core.clock import Clock
from capno.core.prediction.patient import Patient
from capnoguard.runs import load_bundled_run

GAS_COMMAND = "gas ph=7.35 pco2_mmhg=44"
RISK_COMMAND = "risk snoring=no egfr=64 inotropes=no biliary_stone=yes same_session_endoscopy=no"


class AdvisorHarness:
    """Drives one advisor with its bundled models. Each call gives the time in seconds."""

    def __init__(self, kind):
        self.models = {}
        for name, source in load_bundled_run(kind).read_device_sources().items():
            self.models[name] = SimpleNamespace()
            exec(source, vars(self.models[name]))
        self._patient = Patient()
        self._events = EventWriter(Clock())
        self._console_output = bytearray()
        self.create_advisors()

    def create_advisors(self):
        self.advisors = Advisors(self.models, self._events, self._patient)

    def set_patient_details(self, **details):
        """Set the given fields of the patient, and the others to unknown."""
        for name, value in (vars(Patient()) | details).items():
            setattr(self._patient, name, value)
        self.advisors.on_patient_details_changed()

    def send_breath(self, now_s, etco2_mmhg, intercept_ms=None, rate_bpm=None):
        breath = BreathMeasurements()
        breath.etco2_cmmhg = round(etco2_mmhg * 100)
        breath.intercept_ms = intercept_ms
        if rate_bpm is not None:
            breath.rate_tenths_bpm = rate_bpm * 10
        self.advisors.on_breath(breath, now_s)

    def send_command(self, now_s, line):
        name, *arguments = line.split()
        return self.advisors.run_command(name, arguments, now_s)

    def read_events(self, now_s):
        """Run the periodic handler, and return the events written since the last call."""
        self.advisors.on_second(now_s)
        self._console_output.clear()
        self._events.send_queued(self)
        return [json.loads(line) for line in self._console_output.splitlines()]

    def read_event(self, now_s):
        (event,) = self.read_events(now_s)
        return event

    def write_console(self, chunk, byte_count):
        self._console_output.extend(chunk[:byte_count])
        return byte_count


@pytest.fixture
def blood_gas():
    """A blood gas advisor that received a breath and a gas at 0 s."""
    harness = AdvisorHarness("blood-gas")
    harness.send_breath(0, etco2_mmhg=36)
    harness.send_command(0, GAS_COMMAND)
    return harness


@pytest.fixture
def hypoxemia():
    """A hypoxaemia advisor that has reported a risk from complete inputs."""
    harness = AdvisorHarness("hypoxemia")
    harness.set_patient_details(age_years=78, bmi_tenths=261, asa=2)
    assert harness.send_command(0, RISK_COMMAND)
    assert harness.read_event(0)["probability"] == 0.0775
    return harness


@pytest.mark.parametrize("score", [0, 1, 52, 53, -52, -53, 2**20, 7 * 2**20 + 3, -(2**29)])
def test_estimate_is_rounded_to_nearest(score):
    module = SimpleNamespace(FEATURES=(), OUTPUT_SCALE=2**20, score=lambda _: score)
    assert Estimator(module, decimals=4).compute_estimate() == round(score / 2**20 * 10**4)


@pytest.mark.parametrize(
    ("intercept_ms", "field", "expected"),
    [(500, "paco2_mmhg", 41), (None, "withheld", "unmeasured"), (5001, "withheld", "out_of_range")],
)
def test_paco2_requires_measure_in_range(intercept_ms, field, expected):
    harness = AdvisorHarness("paco2")
    harness.send_breath(1, etco2_mmhg=40, intercept_ms=intercept_ms)
    assert harness.read_event(1)[field] == expected


@pytest.mark.parametrize(
    ("etco2_mmhg", "expected_reason"), [(54, None), (54.4, "below_etco2"), (85, "below_etco2")]
)
def test_paco2_far_below_etco2_is_withheld(etco2_mmhg, expected_reason):
    harness = AdvisorHarness("paco2")
    harness.send_breath(1, etco2_mmhg, intercept_ms=500)
    assert harness.read_event(1).get("withheld") == expected_reason


@pytest.mark.parametrize(
    ("line", "etco2_mmhg", "expected_reason"),
    [
        ("gas ph=7.36 pco2_mmhg=29", 40, "gas_unusable"),
        ("gas ph=7.70 pco2_mmhg=90", 40, "gas_unusable"),
        ("gas ph=7.36 pco2_mmhg=32", 70, "out_of_range"),
        ("gas ph=7.36 pco2_mmhg=32", 40, None),
    ],
)
def test_impossible_gas_or_estimate_is_withheld(line, etco2_mmhg, expected_reason):
    harness = AdvisorHarness("blood-gas")
    harness.send_command(0, f"{line} etco2_mmhg=40")
    harness.send_breath(1, etco2_mmhg)
    assert harness.read_event(1).get("withheld") == expected_reason


def test_bicarbonate_limits_follow_henderson_hasselbalch():
    for ph, pco2 in itertools.product(range(6500, 8001, 25), range(50, 2001, 25)):
        bicarbonate_mmol_l = 0.003 * pco2 * 10 ** (ph / 1000 - 6.1)
        if 2.1 < bicarbonate_mmol_l < 57:
            assert not is_impossible(ph, pco2, 0)
        elif not 1.85 < bicarbonate_mmol_l < 62:
            assert is_impossible(ph, pco2, 0)


def test_egfr_in_ml_per_second_is_withheld(hypoxemia):
    hypoxemia.send_command(1, "risk egfr=1.4")
    assert hypoxemia.read_event(1)["withheld"] == "out_of_range"


def test_gas_expires_after_8_hours(blood_gas):
    blood_gas.send_breath(8 * 3600, etco2_mmhg=45)
    event = blood_gas.read_event(8 * 3600)
    assert (event["gas_age_min"], event["ph"], event["pco2_mmhg"]) == (480, 7.253, 55)
    assert blood_gas.read_event(8 * 3600 + 10)["withheld"] == "gas_too_old"


@pytest.mark.parametrize(
    ("line", "error_pattern", "expected_reason"),
    [
        ("gas ph=7.2", "pco2_mmhg", "gas_unusable"),
        ("gas ph=7.2 pco2_mmhg=60 age_min=1", "etco2_mmhg", "gas_unusable"),
        ("gas ph=72 pco2_mmhg=60", r"ph .*6\.500 to 8\.000", "gas_unusable"),
        ("gas ph=7.2 pco2_mmhg=8.8", "pco2_mmhg .*kPa", "gas_unusable"),
        ("gas ph=7.5 pco2_mmhg=3.9", "pco2_mmhg .*kPa", "gas_unusable"),
        ("vitals fio2_percent=0.4", r"fio2_percent .*20\.0", None),
    ],
)
def test_only_invalid_gas_suspends_stored_gas(blood_gas, line, error_pattern, expected_reason):
    with pytest.raises(ValueError, match=error_pattern):
        blood_gas.send_command(1, line)
    assert blood_gas.read_event(1).get("withheld") == expected_reason
    blood_gas.send_command(2, "gas ph=7.2 pco2_mmhg=60")
    assert blood_gas.read_event(2)["ph"] == 7.2


def test_older_gas_does_not_replace_newer_gas(blood_gas):
    with pytest.raises(ValueError, match="newer gas"):
        blood_gas.send_command(1, "gas ph=7.42 pco2_mmhg=40 etco2_mmhg=36 age_min=120")
    assert blood_gas.read_event(1)["ph"] == 7.35


def test_repeated_gas_corrects_its_time(blood_gas):
    blood_gas.send_command(2, f"{GAS_COMMAND} etco2_mmhg=36 age_min=20")
    assert blood_gas.read_event(2)["gas_age_min"] == 20


def test_vital_sign_expires_after_1_hour():
    harness = AdvisorHarness("blood-gas")
    module = harness.models["blood_gas_ph"]
    module.FEATURES = (*module.FEATURES, "spo2_percent")
    module.LOWS = (0,) * len(module.FEATURES)
    module.HIGHS = (9000,) * len(module.FEATURES)
    harness.create_advisors()
    harness.send_command(0, f"{GAS_COMMAND} etco2_mmhg=36 spo2_percent=95")
    harness.send_breath(3600, etco2_mmhg=36)
    assert "withheld" not in harness.read_event(3600)
    harness.send_breath(3610, etco2_mmhg=36)
    assert harness.read_event(3610)["needs"] == "spo2_percent"


@pytest.mark.parametrize("kind", ["paco2", "blood-gas"])
@pytest.mark.parametrize(
    ("phases", "expected_reason"),  # a phase is 60 breaths of (etco2_mmhg, rate_bpm)
    [
        ([(17, 14)], "diluted"),
        ([(28, 14)], "diluted"),
        ([(28, 30)], "diluted"),  # rapid, shallow breathing
        ([(34, 8)], "diluted"),
        ([(56, 14), (34, 14)], "diluted"),
        ([(etco2_mmhg, 14) for etco2_mmhg in range(39, 26, -1)], "diluted"),
        ([(33, 18)], None),
        ([(50, 8)], None),
        ([(56, 14), (38, 14)], None),
        ([(15, 6), (40, 14)], None),
    ],
)
def test_sustained_etco2_fall_withholds_estimate(kind, phases, expected_reason):
    harness = AdvisorHarness(kind)
    harness.send_command(0, "gas ph=7.35 pco2_mmhg=46 etco2_mmhg=40 rate_bpm=14")
    now_s = 0
    for etco2_mmhg, rate_bpm in [(40, 14), *phases]:
        for _ in range(60):
            now_s += 10
            harness.send_breath(now_s, etco2_mmhg, intercept_ms=500, rate_bpm=rate_bpm)
            event = harness.read_event(now_s)
            if "ph" in event:
                assert event["ph"] < 7.48  # dilution must never be reported as alkalosis
    assert event.get("withheld") == expected_reason


@pytest.mark.parametrize(("gas_etco2_mmhg", "later_etco2_mmhg"), [(14, 22), (24, 38)])
def test_gas_with_diluted_capnogram_is_unusable(gas_etco2_mmhg, later_etco2_mmhg):
    harness = AdvisorHarness("blood-gas")
    harness.send_command(0, f"gas ph=7.35 pco2_mmhg=46 etco2_mmhg={gas_etco2_mmhg}")
    harness.send_breath(1, later_etco2_mmhg)
    assert harness.read_event(1)["withheld"] == "gas_unusable"


@pytest.mark.parametrize("kind", ["blood-gas", "hypoxemia"])
def test_unconfirmed_patient_withholds_estimate(kind):
    harness = AdvisorHarness(kind)

    def enter_patient_data():
        harness.set_patient_details(age_years=78, bmi_tenths=261, asa=2)
        harness.send_breath(0, etco2_mmhg=36)
        harness.send_command(0, GAS_COMMAND)
        harness.send_command(0, RISK_COMMAND)

    enter_patient_data()
    estimate = harness.read_event(1)
    assert "withheld" not in estimate

    harness.advisors.set_patient_unconfirmed(True)
    assert harness.read_event(2)["withheld"] == "unconfirmed"
    assert harness.read_event(12)["withheld"] == "unconfirmed"
    harness.advisors.set_patient_unconfirmed(False)
    assert harness.read_event(13) == estimate

    harness.advisors.set_patient_unconfirmed(True)
    harness.advisors.reset_patient()
    enter_patient_data()
    assert harness.read_events(1)[-1] == estimate


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"asa": 2}, ("missing", "age_years")),
        ({"age_years": 78}, ("missing", "asa")),
        ({"age_years": 18, "asa": 2}, ("out_of_range", None)),
        ({"age_years": 78, "asa": 5}, ("out_of_range", None)),
    ],
)
def test_risk_is_withheld_until_details_are_valid(hypoxemia, details, expected):
    hypoxemia.set_patient_details(bmi_tenths=261, **details)
    event = hypoxemia.read_event(1)
    assert (event["withheld"], event.get("needs")) == expected
    hypoxemia.set_patient_details(age_years=78, bmi_tenths=261, asa=2)
    assert hypoxemia.read_event(2)["probability"] == 0.0775


def test_reset_patient_clears_risk_factors(hypoxemia):
    hypoxemia.advisors.reset_patient()
    assert hypoxemia.read_event(100)["withheld"] == "new_patient"
    hypoxemia.set_patient_details(age_years=78, bmi_tenths=261, asa=2)
    assert hypoxemia.read_event(101)["needs"] == "biliary_stone"


def test_command_of_uninstalled_advisor_is_not_handled(hypoxemia):
    assert not hypoxemia.send_command(0, GAS_COMMAND)


@pytest.mark.parametrize(
    ("advisors", "expected_modules"),
    [([], []), (["hypoxemia"], ["capno.advisors", "capno.advisors.hypoxemia"])],
)
def test_disabled_advisor_is_not_imported(advisors, expected_modules):
    script = f"""
import dataclasses, sys
from capnoguard.rig.scenarios import loading, runner
scenario = loading.load_scenario("advisory_hypoxemia")
runner.run_scenario(dataclasses.replace(scenario, advisors={advisors}))
print(*sorted(name for name in sys.modules if name.startswith("capno.advisors")))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == expected_modules
