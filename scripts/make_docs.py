"""Remake docs/rules.md from the rules' own text, and the README's picture from real output."""

import io
import os
import re
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from loss_doctor.cli.manual import rules_page
from loss_doctor.pipeline import scan_paths
from loss_doctor.reports import REPORTS, Screen
from loss_doctor.settings import Settings

ROOT = Path(__file__).resolve().parent.parent
SAMPLE, WIDTH = "no_zero_grad.log", 96


def picture():
    os.chdir(ROOT / "sample_logs")
    report = REPORTS["terminal"].render(scan_paths([SAMPLE], Settings()), Screen(WIDTH, colour=True))
    console = Console(file=io.StringIO(), record=True, width=WIDTH)
    for line in Text.from_ansi(report.rstrip()).split(allow_blank=True):
        # Fonts differ in the width of braille. The picture fixes the width of each span, so each dot gets one.
        for dot in re.finditer("[\u2800-\u28ff]", line.plain):
            line.stylize("bold" if dot.start() % 2 else "not bold", *dot.span())
        console.print(line)
    svg = console.export_svg(title=f"lossdoctor scan {SAMPLE}", theme=MONOKAI, unique_id="scan")
    return re.sub(r"(?s)@font-face \{.*?\}\s*", "", svg)  # it would fetch a font


if __name__ == "__main__":
    (ROOT / "docs/rules.md").write_text(rules_page(), "utf-8")
    (ROOT / "docs/scan.svg").write_text(picture(), "utf-8")
