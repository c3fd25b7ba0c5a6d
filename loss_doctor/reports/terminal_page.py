"""Lays out paragraphs, tables and plots for a terminal."""

from __future__ import annotations

import io
from collections.abc import Container, Iterable, Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from loss_doctor.reports import Screen
from loss_doctor.reports.figure import Figure
from loss_doctor.reports.text_plot import ROWS, draw

COLOURS = {
    "failed": "red",
    "error": "red",
    "warning": "yellow",
    "healthy": "green",
    "info": "blue",
    "incomplete": "magenta",
    "inconclusive": "magenta",
}
_WIDEST = 100  # columns; longer lines are hard to read
_UNLIMITED_WIDTH = 10_000

Cell = str | tuple[str, str] | Text  # a tuple is text and its style


class Page:
    """Collects what is printed to it. Log text only ever enters as `Text`, which rich does not read as markup."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen._replace(width=min(screen.width, _WIDEST))
        self._output = io.StringIO()
        self._console = Console(
            file=self._output, width=self.screen.width, force_terminal=screen.colour, no_color=False,
            color_system="standard" if screen.colour else None, legacy_windows=False, force_jupyter=False,
        )  # fmt: skip

    def line(self, text: Text | None = None) -> None:
        """Prints one line, cropped to the screen, or else a blank one."""
        self._console.print(text or "", no_wrap=True, crop=True, overflow="crop")

    def paragraph(self, *parts: Cell, indent: int = 0, hanging: int = 2) -> None:
        """Prints wrapped text. Lines after the first are indented by `hanging` more."""
        text = self._encodable(*parts)
        first = text.wrap(self._console, self.screen.width - indent)[0]
        rest_length = len(text.plain[len(first.plain.rstrip()) :].lstrip())
        rest = text[len(text) - rest_length :]
        self._indented_line(first, indent)
        if rest:
            for line in rest.wrap(self._console, self.screen.width - indent - hanging):
                self._indented_line(line, indent + hanging)

    def plot(self, figure: Figure, rows: int = ROWS) -> None:
        """Prints a blank line and the figure, if that has anything to draw."""
        if lines := draw(figure, self.screen, rows):
            self.line()
            for line in lines:
                self.line(line)

    def table(
        self, titles: Sequence[str], rows: Iterable[Sequence[Cell]], number_columns: Container[int], indent: int = 0
    ) -> None:
        """Prints a table whose cells wrap to fit the screen. If all titles are empty, it has no head."""
        for line in self._table_lines(titles, rows, number_columns, self.screen.width - indent):
            self._indented_line(line, indent)

    def table_of_whole_cells(
        self, titles: Sequence[str], rows: Iterable[Sequence[Cell]], number_columns: Container[int]
    ) -> None:
        """Prints a table whose cells are never split. A row that is too long goes on in the next line."""
        for line in self._table_lines(titles, rows, number_columns, _UNLIMITED_WIDTH):
            self.paragraph(line)

    def text(self) -> str:
        return self._output.getvalue()

    def _table_lines(
        self, titles: Sequence[str], rows: Iterable[Sequence[Cell]], number_columns: Container[int], width: int
    ) -> Iterator[Text]:
        table = Table(box=None, show_header=any(titles), header_style="dim", pad_edge=False)
        for column, title in enumerate(titles):
            table.add_column(Text(title), justify="right" if column in number_columns else "left", overflow="fold")
        for row in rows:
            table.add_row(*map(self._encodable, row))
        for segments in self._console.render_lines(table, self._console.options.update(width=width), pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            yield line

    def _encodable(self, *parts: Cell) -> Text:
        """Joins the parts, with "?" for each character that the screen cannot show."""
        text = Text.assemble(*parts)
        if not self.screen.unicode:
            text.plain = text.plain.encode("ascii", "replace").decode()
        return text

    def _indented_line(self, line: Text, indent: int) -> None:
        line.rstrip()
        # GitHub's runner would take a line that begins with `::` for a command.
        guard = "\\" if line.plain.lstrip().startswith("::") else ""
        self.line(Text(" " * (indent - len(guard)) + guard) + line)
