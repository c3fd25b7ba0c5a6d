"""A copy of a checkpoint made of hard links. It takes no room of its own until the trainer deletes the original."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from loss_doctor.live.checkpoints import SavedCheckpoint
from loss_doctor.model.checkpoints import KEPT_FOLDER
from loss_doctor.sources.layout import is_named, pattern_for


class _Stamp(NamedTuple):
    inode: int
    size: int
    written_at: int


class LinkedCopy:
    def __init__(self, original: SavedCheckpoint) -> None:
        self.original = original
        self.folder = original.path.parent / KEPT_FOLDER
        # `last.ckpt` is another checkpoint each time that it is written.
        prefix = "" if original.step is not None else f"{original.written_at * 1000:.0f}-"
        self.path = self.folder / f"{prefix}{original.path.name}"
        self.is_whole = False  # the original was the same at two updates in a row
        self._linked: dict[Path, _Stamp] = {}  # by the path of each link

    @property
    def parts(self) -> set[Path]:
        """The files and folders that this copy has put directly in the folder of kept copies."""
        return {self.folder / link.relative_to(self.folder).parts[0] for link in self._linked}

    @property
    def is_intact(self) -> bool:
        """Whether the copy is whole and unchanged. A file that is rewritten in place changes under all its names."""
        return self.is_whole and all(_stamp(link) == stamp for link, stamp in self._linked.items())

    @property
    def is_needed(self) -> bool:
        """Whether the original has been deleted or replaced, in whole or in part."""
        originals = {link: _stamp(file) for link, file in self._originals().items()}
        return any(originals.get(link) != stamp for link, stamp in self._linked.items())

    def update(self) -> None:
        """Follows a save that is still under way, but neither a deletion nor a later save under the same name."""
        originals = self._originals()
        stamps = {link: stamp for link, file in originals.items() if (stamp := _stamp(file))}
        is_being_deleted = not stamps or not stamps.keys() >= self._linked.keys()
        may_be_a_later_save = self.is_whole and self.original.step is None
        if is_being_deleted or may_be_a_later_save:
            return
        self.is_whole = stamps == self._linked
        for link, stamp in stamps.items():
            if link not in self._linked or self._linked[link].inode != stamp.inode:
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                os.link(originals[link].resolve(), link)
            self._linked[link] = stamp

    def remove(self) -> None:
        for part in {self.path, *self.parts}:
            remove_from_kept(part)

    def _originals(self) -> dict[Path, Path]:
        """Returns the files to link, by the path of each link.

        They are the checkpoint's own, and those beside it with the same step, such as the optimizer's.
        """
        if self.original.step is None:
            return {self.path: self.original.path}
        home = self.original.path.parent
        files = []
        with contextlib.suppress(OSError):
            for entry in home.iterdir():
                if entry == self.original.path or (_step_in(entry.name) == self.original.step and entry.is_file()):
                    files += [entry, *entry.rglob("*")]
        names = (file.relative_to(home) for file in files if file.is_file())
        return {self.folder / name: home / name for name in names if not any(map(_is_draft, name.parts))}


def remove_from_kept(path: Path) -> None:
    """Removes a file or a folder, and then the folder of kept copies if that leaves it empty."""
    with contextlib.suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        path.parent.rmdir()


def _is_draft(name: str) -> bool:
    return name.startswith(".tmp") or is_named(name, "draft")


def _step_in(name: str) -> float | None:
    match = pattern_for("saved-at-step").search(name)
    return float(match[1]) if match else None


def _stamp(file: Path) -> _Stamp | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns)
