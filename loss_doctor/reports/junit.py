"""JUnit XML, which most CI servers show: a suite for each run, and a test case for each incident."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from loss_doctor.display.masking import masked
from loss_doctor.model.results import Diagnosis, InputError, Outcome, numbered
from loss_doctor.reports import Screen
from loss_doctor.reports.base import alarms_of, incidents_of, missed_checks, overview, plain_text
from loss_doctor.reports.baselines import comparison_sentences

# For each attribute of a suite that holds a count, the element that it counts.
_COUNTED_TAGS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(outcome: Outcome, screen: Screen) -> str:
    root = Element("testsuites", name="lossdoctor")
    for diagnosis in outcome.diagnoses:
        _add_cases(SubElement(root, "testsuite", name=diagnosis.name), diagnosis, outcome.fail_on)
    return document(root, outcome.errors)


def document(root: Element, errors: Sequence[InputError]) -> str:
    """Adds a suite for each input that was not judged, fills in the counts, and returns the XML."""
    inputs = numbered(masked(error.input) for error in errors)
    for name, error in zip(inputs, errors, strict=True):
        suite = SubElement(root, "testsuite", name=name)
        _add_reason(SubElement(suite, "testcase", classname=name, name="read"), "error", error.message)
    for element in (root, *root):
        for attribute, tag in _COUNTED_TAGS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    text: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return text.decode() + "\n"


def _add_cases(suite: Element, diagnosis: Diagnosis, fail_on: str) -> None:
    """Adds one run's test cases. GitLab keeps only the first case of a class and name, so no two share both."""
    alarms = alarms_of(diagnosis)
    comparison = comparison_sentences(diagnosis)
    if not alarms:
        case = SubElement(suite, "testcase", classname=diagnosis.name, name=diagnosis.status)
        lines = (overview(diagnosis), diagnosis.summary, *map(plain_text, incidents_of(diagnosis)), *comparison)
        SubElement(case, "system-out").text = "\n".join(lines)
    names = numbered(f"{incident.lead.rule} ({incident.severity})" for incident in alarms)
    for name, incident in zip(names, alarms, strict=True):
        case = SubElement(suite, "testcase", classname=diagnosis.name, name=name)
        text = plain_text(incident)
        if incident is alarms[0]:
            text = "\n".join((text, *comparison))
        if fail_on in (incident.severity, "warning"):
            SubElement(case, "failure", message=incident.lead.message, type=incident.lead.rule).text = text
        else:
            SubElement(case, "system-out").text = text
    for skipped in missed_checks(diagnosis):
        _add_reason(
            SubElement(suite, "testcase", classname=diagnosis.name, name=skipped.rule), "skipped", skipped.reason
        )


def _add_reason(case: Element, tag: str, text: str) -> None:
    """Gives the reason twice: GitLab shows the element's content, and other servers its message."""
    SubElement(case, tag, message=text).text = text
