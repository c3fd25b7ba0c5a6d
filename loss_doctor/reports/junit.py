"""JUnit XML, which most CI servers show: a suite for each run, and a test case for each rule that spoke."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement as add

from loss_doctor.display.masking import masked
from loss_doctor.model.results import Diagnosis, InputError, Outcome, numbered
from loss_doctor.reports import Screen
from loss_doctor.reports.base import alarms_of, incidents_of, missed_checks, overview, plain_text
from loss_doctor.reports.baselines import sentences


def render(outcome: Outcome, screen: Screen) -> str:
    root = ElementTree.Element("testsuites", name="lossdoctor")
    for diagnosis in outcome.diagnoses:
        _cases(add(root, "testsuite", name=diagnosis.name), diagnosis, outcome.fail_on)
    return document(root, outcome.errors)


def document(root: ElementTree.Element, errors: Sequence[InputError]) -> str:
    """With a suite for each input that was not judged, and the counts."""
    inputs = numbered(masked(error.input) for error in errors)
    for name, error in zip(inputs, errors, strict=True):
        _explain(
            add(add(root, "testsuite", name=name), "testcase", classname=name, name="read"), "error", error.message
        )
    for element in (root, *root):
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    text: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return text.decode() + "\n"


def _cases(suite: ElementTree.Element, diagnosis: Diagnosis, fail_on: str) -> None:
    """GitLab keeps only the first case of a class and name, so no two share both."""
    alarms, compared = alarms_of(diagnosis), sentences(diagnosis)
    if not alarms:
        case = add(suite, "testcase", classname=diagnosis.name, name=diagnosis.status)
        lines = (overview(diagnosis), diagnosis.summary, *map(plain_text, incidents_of(diagnosis)), *compared)
        add(case, "system-out").text = "\n".join(lines)
    for name, incident in zip(numbered(f"{one.lead.rule} ({one.severity})" for one in alarms), alarms, strict=True):
        case = add(suite, "testcase", classname=diagnosis.name, name=name)
        text = "\n".join((plain_text(incident), *(compared if incident is alarms[0] else ())))
        if fail_on in (incident.severity, "warning"):
            add(case, "failure", message=incident.lead.message, type=incident.lead.rule).text = text
        else:
            add(case, "system-out").text = text
    for skipped in missed_checks(diagnosis):
        _explain(add(suite, "testcase", classname=diagnosis.name, name=skipped.rule), "skipped", skipped.reason)


def _explain(case: ElementTree.Element, tag: str, text: str) -> None:
    """GitLab shows the element's content, and other servers its message."""
    add(case, tag, message=text).text = text
