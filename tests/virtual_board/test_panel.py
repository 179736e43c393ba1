"""The front panel in headless Chromium. The board's clock advances only in `run_for`."""

import contextlib
import re

import numpy as np
import pytest

playwright_api = pytest.importorskip("playwright.sync_api")
expect = playwright_api.expect

pytestmark = pytest.mark.slow
TIMEOUT_MS = 120_000  # of wall time; only a failing test reaches it
IS_ON = re.compile(r"\bon\b")
READ_CANVAS_ALPHA = """canvas => {
  const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
  return Array.from(data.filter((_, index) => index % 4 === 3));
}"""
# Returns the height of the trace's highest point, as a fraction of the canvas.
MEASURE_TRACE = """() => {
  const canvas = document.getElementById('waveform');
  const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
  const isTrace = (red, index) => index % 4 === 0 && red > 230 && data[index + 3] > 150;
  const offset = data.findIndex(isTrace);
  return offset < 0 ? 0 : 1 - offset / data.length;
}"""
# Records the page's gain changes, stops the audio clock, and keeps the timer of 2.5 s from firing
# on a busy machine until a test calls `expireTimer`.
INSTRUMENTATION = """
  window.gainChanges = [];
  const setValueAtTime = AudioParam.prototype.setValueAtTime;
  AudioParam.prototype.setValueAtTime = function (value, time) {
    gainChanges.push([time, value]);
    return setValueAtTime.call(this, value, time);
  };
  window.audioTime = 0;
  Object.defineProperty(BaseAudioContext.prototype, 'currentTime', { get: () => audioTime });
  const startTimer = setTimeout;
  window.setTimeout = (callback, delay) => {
    if (delay !== 2500) return startTimer(callback, delay);
    window.expireTimer = callback;
  };
"""


@pytest.fixture(scope="module")
def browser(tool):
    expect.set_options(timeout=TIMEOUT_MS)
    with playwright_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=tool("chromium"), args=["--disable-gpu", "--disable-quic"]
        )


class Panel:
    """A page that is connected to `harness`."""

    def __init__(self, page, harness):
        self.page = page
        self.harness = harness
        self.server_stack = contextlib.ExitStack()
        self.server = self.server_stack.enter_context(harness.serve())

    @contextlib.contextmanager
    def expect_control(self):
        """Wait until the board has accepted the control that the body of the block sends."""
        with self.page.expect_response("**/control") as response:
            yield
        assert response.value.status == 202

    def click(self, selector):
        with self.expect_control():
            self.page.click(selector)

    def run_for(self, duration_s):
        """Advance the board, and wait until the page shows its state."""
        self.harness.run_for(duration_s)
        time_s = self.harness.get_state()["time_s"]
        self.page.wait_for_function("time => state?.time_s === time", arg=time_s)

    def get_screen_pixels(self):
        alpha = self.page.locator("#screen").evaluate(READ_CANVAS_ALPHA)
        return np.reshape(alpha, (64, 128)) > 0

    def raise_apnea_alarm(self):
        """Run until the first cycle of the `apnea` alarm."""
        self.run_for(12)
        self.click("#apnea")
        while "apnea" not in self.harness.board.log.alarms:
            self.harness.board.run_cycle()
        self.run_for(0)


@pytest.fixture
def panel(browser, harness):
    errors = []
    urls = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.add_init_script(INSTRUMENTATION)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        panel = Panel(page, harness)
        with panel.server_stack:
            page.goto(panel.server.url)
            expect(page.locator("#status")).to_contain_text("Running in real time")
            yield panel
    assert errors == []
    assert all(url.startswith(panel.server.url + "/") for url in urls)


def test_outputs_show_apnea_alarm(panel):
    page = panel.page
    panel.run_for(0.5)
    for light in ("red", "yellow", "cyan"):  # the lamp test
        expect(page.locator(f"#{light}")).to_have_class(IS_ON)
    panel.run_for(3)
    expect(page.locator("#red")).not_to_have_class(IS_ON)
    page.wait_for_function(f"() => Math.abs(({MEASURE_TRACE})() - 0.61) < 0.03")  # 38 of 60 mmHg

    panel.raise_apnea_alarm()
    expect(page.locator("#red")).to_have_class(IS_ON)
    expect(page.locator("#sounder")).to_have_class(IS_ON)
    expect(page.locator("#yellow")).not_to_have_class(IS_ON)
    expect(page.locator("#alarms")).to_contain_text("apnea (high)")
    expect(page.locator("#log .high")).to_contain_text("ALARM apnea (high)")
    panel.run_for(2)
    assert panel.harness.read_screen()["headline"] == "APNEA"
    assert np.array_equal(panel.get_screen_pixels(), panel.harness.board.screen.get_pixels())
    page.wait_for_function(f"() => Math.abs(({MEASURE_TRACE})() - 0.12) < 0.03")  # a flat line

    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_sounder_plays_burst_rhythm_until_paused(panel):
    page = panel.page
    panel.raise_apnea_alarm()
    page.click("#sound")
    for _ in range(3):
        panel.run_for(0.5)
        page.evaluate("audioTime += 0.5")
    times_s, gains = np.transpose(page.evaluate("gainChanges"))
    expected_edges_ms = [0, 150, 250, 400, 500, 650, 1000, 1150, 1250, 1400]
    assert (times_s - times_s[0]) * 1000 == pytest.approx(expected_edges_ms)
    assert list(gains > 0) == [True, False] * 5

    with panel.expect_control():
        page.keyboard.down("b")
    with panel.expect_control():
        page.keyboard.up("b")
    panel.run_for(1)
    expect(page.locator("#log")).to_contain_text("audio_pause active=True")
    page.evaluate("gainChanges.length = 0")
    panel.run_for(10)
    assert page.evaluate("gainChanges") == []


def test_buttons_are_held_by_mouse_and_keyboard(panel):
    page = panel.page
    panel.run_for(12)
    page.focus("#entry")
    with panel.expect_control():
        page.keyboard.down("Space")
    with panel.expect_control():
        page.keyboard.up("Space")
    panel.run_for(1.5)
    assert panel.harness.read_screen()["choice"] == "MIDAZOLAM"

    page.hover("#main")
    with panel.expect_control():
        page.mouse.down()
    panel.run_for(4)
    expect(page.locator("#main")).to_contain_text("Held for 4.0 s")
    page.mouse.move(0, 0)  # a release outside the button also counts
    with panel.expect_control():
        page.mouse.up()
    panel.run_for(1)
    expect(page.locator("#log")).not_to_contain_text("standby")
    with panel.expect_control():
        page.keyboard.down("b")
    panel.run_for(4)
    with panel.expect_control():
        page.keyboard.up("b")
    panel.run_for(1)
    expect(page.locator("#log")).to_contain_text("state=standby")


def test_patient_fault_scenario_console_and_power_controls(panel):
    page = panel.page
    harness = panel.harness
    sliders = {"rate_bpm": 20, "etco2_mmhg": 60, "dilution_percent": 25, "ripple_mmhg": 0.5}
    for name, value in sliders.items():
        with panel.expect_control():
            page.fill(f"#{name}", str(value))
    panel.run_for(30)
    assert harness.get_state()["patient"].ripple_mmhg == 0.5
    assert harness.read_screen()["rate_bpm"] == 20
    assert harness.read_screen()["etco2_mmhg"] == pytest.approx(45, abs=1)

    with panel.expect_control():
        page.select_option("#fault", "unplug")
    panel.run_for(4)
    expect(page.locator("#alarms")).to_contain_text("sensor_fault")
    with panel.expect_control():
        page.select_option("#fault", "")

    page.select_option("#scenario", "sedation")
    panel.click("#play")
    panel.run_for(3)
    expect(page.locator("#scenario-note")).to_contain_text("Playing, at 0:03")
    expect(page.locator("#log")).to_contain_text("midazolam_mg=1")
    panel.click("#breathing")
    panel.run_for(0.1)
    expect(page.locator("#log")).to_contain_text("scenario sedation stopped")

    page.locator("#command").press_sequentially("<b>e</b>")  # contains both buttons' keys
    with panel.expect_control():
        page.keyboard.press("Enter")
    panel.run_for(0.05)
    assert harness.get_state()["held_s"] == {}
    panel.run_for(0.5)
    expect(page.locator("#log")).to_contain_text("> <b>e</b>")
    expect(page.locator("#log")).to_contain_text("error command=")

    panel.click("#crash")
    panel.run_for(1)
    expect(page.locator("#log")).to_contain_text("unplanned=True")
    panel.click("#power")
    panel.run_for(1)
    expect(page.locator("#alarms")).to_have_text("The power is off")
    expect(page.locator(".light.on")).to_have_count(0)
    assert not panel.get_screen_pixels().any()
    panel.click("#power")
    panel.run_for(1)
    expect(page.locator("#alarms")).to_contain_text("restart (high)")


def test_slow_emulator_and_lost_connection_are_displayed(panel):
    page = panel.page
    harness = panel.harness
    status = page.locator("#status")
    harness.clock_s = 2
    harness.pacer.record_progress(0.5)
    expect(status).to_contain_text("SLOW: the emulator is at 25% of real time")

    # A server that stops sending, without closing the connection.
    assert "CONNECTION LOST" in status.evaluate("status => (expireTimer(), status.textContent)")

    expect(status).to_contain_text("SLOW")
    panel.raise_apnea_alarm()
    page.click("#sound")
    assert page.evaluate("gainChanges.at(-1)[1]") > 0
    panel.server_stack.close()
    expect(status).to_contain_text("CONNECTION LOST")
    expect(page.locator(".light.on")).to_have_count(0)
    expect(page.locator("#alarms")).to_have_text("Alarms unknown")
    assert not panel.get_screen_pixels().any()
    assert page.evaluate("gainChanges.at(-1)[1]") == 0

    panel.server_stack.enter_context(harness.serve(panel.server.server_port))
    expect(page.locator("#alarms")).to_contain_text("apnea (high)")
    expect(page.locator("#log .high")).to_have_count(1)
