"""A diff as one JUnit test case."""

from xml.etree.ElementTree import Element, SubElement

from loss_doctor.model.results import DiffOutcome
from loss_doctor.reports import Screen
from loss_doctor.reports.diff.base import plain_text
from loss_doctor.reports.junit import document


def render(outcome: DiffOutcome, screen: Screen) -> str:
    root = Element("testsuites", name="lossdoctor")
    if diff := outcome.diff:
        suite = SubElement(root, "testsuite", name=diff.new)
        case = SubElement(suite, "testcase", classname=diff.new, name="diff")
        if diff.meets(outcome.required):
            SubElement(case, "system-out").text = plain_text(outcome)
        else:
            SubElement(case, "failure", message=diff.summary, type=diff.grade).text = plain_text(outcome)
    return document(root, outcome.errors)
