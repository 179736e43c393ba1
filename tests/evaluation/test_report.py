import numpy as np

from capnoguard.evaluation.plots import plot_roc_and_calibration
from capnoguard.evaluation.report import Report, format_with_interval

# HTML, invalid matplotlib math and Jinja syntax.
MARKUP = "<script>alert(1)</script> $\\oops{$ {{ 7 * 7 }}"


def render_report():
    report = Report(MARKUP)
    report.add_heading(MARKUP)
    report.add_paragraph(MARKUP)
    report.add_notice(MARKUP)
    report.add_bullets([MARKUP])
    report.add_table([MARKUP, MARKUP], [[MARKUP, MARKUP]], MARKUP)
    curves = {MARKUP: (np.arange(20) % 3 == 0, np.linspace(0, 1, 20))}
    report.add_figure(plot_roc_and_calibration(curves), MARKUP)
    return report.render_html()


def test_report_is_escaped_self_contained_and_reproducible():
    html = render_report()
    assert "<script" not in html
    assert html.count("&lt;script&gt;") == 14
    assert html.count("{{ 7 * 7 }}") == 14
    assert "http" not in html.replace("http-equiv", "")
    assert render_report() == html


def test_format_with_interval_handles_negative_zero_and_nan():
    assert format_with_interval(0.664, (-0.001, 0.72)) == "0.66 (0.00 to 0.72)"
    assert format_with_interval(np.nan, (np.nan, np.nan)) == "n/a"
