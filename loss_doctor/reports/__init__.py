"""Reports show diagnoses, and judge nothing. To add one, write a module with a `render` and list it here."""

from importlib import import_module
from typing import NamedTuple

from loss_doctor.model.results import Outcome


class Screen(NamedTuple):
    width: int = 80
    colour: bool = False
    unicode: bool = True


class Report(NamedTuple):
    module: str  # loaded when used, to keep start-up short
    suffix: str | None = None  # by which `--report FILE` chooses it
    ranks: bool = False  # `ranking/` has a module of the same name, which shows a sweep

    def render(self, outcome: Outcome, screen: Screen) -> str:
        package = f"{__name__}.ranking" if self.ranks and outcome.is_ranked else __name__
        return str(import_module(f"{package}.{self.module}").render(outcome, screen))


REPORTS = {
    "terminal": Report("terminal", ranks=True),
    "markdown": Report("markdown", ".md", ranks=True),
    "json": Report("json_report", ".json", ranks=True),
    "html": Report("html", ".html", ranks=True),
    "junit": Report("junit", ".xml"),
    "github": Report("github", ranks=True),
}
