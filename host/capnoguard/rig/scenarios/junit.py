"""Format scenario outcomes as JUnit XML."""

from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from capnoguard.rig.scenarios.runner import Outcome


def format_junit_xml(outcomes: Sequence[Outcome], errors: Mapping[str, str]) -> bytes:
    """Return the XML document. `errors` has the message of each scenario that could not run."""
    root = ElementTree.Element("testsuites")
    suite = _add_element(
        root,
        "testsuite",
        name="capnoguard hil",
        tests=len(outcomes) + len(errors),
        failures=sum(bool(outcome.failures) for outcome in outcomes),
        skipped=sum(bool(outcome.skipped) for outcome in outcomes),
        errors=len(errors),
    )
    for outcome in outcomes:
        case = _add_element(
            suite,
            "testcase",
            classname=outcome.target,
            name=outcome.scenario.name,
            time=f"{outcome.wall_s:.3f}",
        )
        if outcome.scenario.requirement:
            properties = _add_element(case, "properties")
            _add_element(
                properties, "property", name="requirement", value=outcome.scenario.requirement
            )
        if outcome.failures:
            _add_element(case, "failure", message="; ".join(outcome.failures))
        elif outcome.skipped:
            _add_element(case, "skipped", message=outcome.skipped)
        if outcome.omissions and not outcome.skipped:
            text = "not checked: " + "; ".join(map(str, outcome.omissions))
            _add_element(case, "system-out").text = _sanitize_text(text)
    for name, message in errors.items():
        case = _add_element(suite, "testcase", classname="input", name=name)
        _add_element(case, "error", message=message)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)


def _add_element(
    parent: ElementTree.Element, tag: str, **attributes: object
) -> ElementTree.Element:
    text_attributes = {key: _sanitize_text(value) for key, value in attributes.items()}
    return ElementTree.SubElement(parent, tag, text_attributes)


def _sanitize_text(value: object) -> str:
    """Replace control characters, which XML 1.0 cannot represent, with spaces."""
    return "".join(character if character.isprintable() else " " for character in str(value))
