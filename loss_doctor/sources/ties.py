"""What the names of files say about which of them belong together."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from loss_doctor.sources.layout import is_named, pattern_for


class Ties:
    """Each answer is shared by the files that it ties together, and is empty for other files."""

    def __init__(self, files: Sequence[tuple[PurePath, str]], folder_name: str) -> None:
        """The files, each with its format, lie in a folder of this name."""
        self._root = PurePath(folder_name)
        self._with_wandb_file = {place.parent for place, format_name in files if format_name == "wandb"}
        numbers: dict[str, set[int]] = defaultdict(set)
        for place, _ in files:
            for rank in pattern_for("rank").findall(place.as_posix())[-1:]:
                numbers[_without_rank(place)].add(int(re.findall(r"\d+", rank)[-1]))
        # Processes are numbered from 0 or 1 up, while a sweep over LoRA's rank goes 4, 8, 16.
        self._of_processes = {name for name, ranks in numbers.items() if 0 in ranks or max(ranks) == len(ranks)}

    def job_of(self, place: PurePath) -> str:
        """For the ranks of one job, and for its two streams."""
        name = _without_rank(place)
        is_a_rank = name in self._of_processes
        if place.suffix in (".out", ".err"):
            return str(PurePath(name if is_a_rank else place).with_suffix(""))
        return name if is_a_rank else ""

    def run_folder_of(self, place: PurePath) -> str:
        """For all that lies in the folder which a tracker made for one run."""
        for folder in place.parents:
            holds_wandbs_files = folder in self._with_wandb_file and (
                place.suffix == ".wandb" or place.is_relative_to(folder / "files")
            )
            if holds_wandbs_files or is_named((self._root / folder).name, "run-folder"):
                return f"{folder.as_posix()}/"
        return ""


def _without_rank(place: PurePath) -> str:
    return pattern_for("rank").sub("*", place.as_posix())
