"""What the names of files say about which of them belong together."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from loss_doctor.sources.layout import is_named, pattern_for


class NameKeys:
    """Keys that the files of one run have in common. A file whose name shows no such link gets the empty key."""

    def __init__(self, files: Sequence[tuple[PurePath, str]], folder_name: str) -> None:
        """`files` holds the path and format of each log in the folder that is called `folder_name`."""
        self._root = PurePath(folder_name)
        self._with_wandb_file = {path.parent for path, format_name in files if format_name == "wandb"}
        ranks_by_job: dict[str, set[int]] = defaultdict(set)
        for path, _ in files:
            if rank_labels := pattern_for("rank").findall(path.as_posix()):
                rank = int(re.findall(r"\d+", rank_labels[-1])[-1])
                ranks_by_job[_without_rank(path)].add(rank)
        # Processes are numbered from 0 or 1 up, while a sweep over LoRA's rank goes 4, 8, 16.
        self._jobs_with_ranks = {name for name, ranks in ranks_by_job.items() if 0 in ranks or max(ranks) == len(ranks)}

    def job_key(self, path: PurePath) -> str:
        """Returns the key shared by the ranks of one job, and by its `.out` and `.err`."""
        name = _without_rank(path)
        is_a_rank = name in self._jobs_with_ranks
        if path.suffix in (".out", ".err"):
            return str(PurePath(name if is_a_rank else path).with_suffix(""))
        return name if is_a_rank else ""

    def run_folder_key(self, path: PurePath) -> str:
        """Returns the key shared by all files in the folder that a tracker made for one run."""
        for folder in path.parents:
            holds_wandbs_files = folder in self._with_wandb_file and (
                path.suffix == ".wandb" or path.is_relative_to(folder / "files")
            )
            if holds_wandbs_files or is_named((self._root / folder).name, "run-folder"):
                return f"{folder.as_posix()}/"
        return ""


def _without_rank(path: PurePath) -> str:
    return pattern_for("rank").sub("*", path.as_posix())
