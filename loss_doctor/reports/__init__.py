"""Reports show diagnoses, and judge nothing. To add one, write its file and list it here."""

from loss_doctor.reports import github, html, json_report, junit, markdown, terminal

REPORTS = {
    report.name: report
    for report in (terminal.REPORT, markdown.REPORT, json_report.REPORT, html.REPORT, junit.REPORT, github.REPORT)
}
