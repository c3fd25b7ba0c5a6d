"""JUnit XML, which most CI servers show: a suite for each run, and a test case for each rule that spoke."""

from __future__ import annotations

from xml.etree import ElementTree

from loss_doctor.display.masking import printable
from loss_doctor.model.results import Outcome
from loss_doctor.reports import Screen
from loss_doctor.reports.base import alarms_of, incidents_of, overview, plain_text, standing


def render(outcome: Outcome, screen: Screen) -> str:
    add = ElementTree.SubElement
    root = ElementTree.Element("testsuites", name="lossdoctor")
    for diagnosis in outcome.diagnoses:
        suite = add(root, "testsuite", name=diagnosis.name)
        alarms = alarms_of(diagnosis)
        if not alarms:
            case = add(suite, "testcase", classname=diagnosis.name, name=standing(diagnosis))
            add(case, "system-out").text = "\n".join((overview(diagnosis), *map(plain_text, incidents_of(diagnosis))))
        for incident in alarms:
            case = add(suite, "testcase", classname=diagnosis.name, name=f"{incident.lead.rule} ({incident.severity})")
            if outcome.fail_on in (incident.severity, "warning"):
                add(case, "failure", message=incident.lead.message, type=incident.lead.rule).text = plain_text(incident)
            else:
                add(case, "system-out").text = plain_text(incident)
        for skipped in diagnosis.skipped:
            add(add(suite, "testcase", classname=diagnosis.name, name=skipped.rule), "skipped", message=skipped.reason)
    for error in outcome.errors:
        suite = add(root, "testsuite", name=printable(error.input))
        add(add(suite, "testcase", classname=printable(error.input), name="read"), "error", message=error.message)
    for element in (root, *root):
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return document.decode() + "\n"
