"""Reports show diagnoses, and judge nothing. To add one, write a module with a `render` and list it here."""

from importlib import import_module
from typing import NamedTuple

from loss_doctor.model.results import Outcome


class Screen(NamedTuple):
    """What the output can show."""

    width: int = 80
    colour: bool = False
    unicode: bool = True


class Report(NamedTuple):
    module: str  # loaded when used, to keep start-up short
    suffix: str | None = None  # of the file names for which `--report FILE` writes this report
    views: tuple[str, ...] = ("ranking", "diff")  # subpackages that have their own `module`, for a sweep or a diff

    def render(self, outcome: Outcome, screen: Screen) -> str:
        package = f"{__name__}.{outcome.view}" if outcome.view in self.views else __name__
        return str(import_module(f"{package}.{self.module}").render(outcome, screen))


REPORTS = {
    "terminal": Report("terminal"),
    "markdown": Report("markdown", ".md"),
    "json": Report("json_report", ".json"),
    "html": Report("html", ".html"),
    "junit": Report("junit", ".xml", views=("diff",)),
    "github": Report("github"),
}
