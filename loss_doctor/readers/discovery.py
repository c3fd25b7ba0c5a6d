"""Finds the sources under a path: which files belong together, and which reader takes them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loss_doctor.errors import LossDoctorError
from loss_doctor.readers import reader_named, recognise
from loss_doctor.readers.base import Reader, ReadOptions
from loss_doctor.vocabulary import word_set

# Inside a folder these are passed over unopened. Given by name, any file is read.
_JUNK_SUFFIXES = word_set(
    ".pt .pth .bin .ckpt .safetensors .gguf .onnx .h5 .keras .pkl .pickle .npy .npz .arrow .distcp .model .pb .png "
    ".jpg .jpeg .gif .svg .pdf .wav .flac .mp3 .mp4 .zip .tar .tgz .so .pyc .py .ipynb .sh .sbatch .c .cpp .cu .h .js "
    ".md .rst .tex .html .xml .yaml .yml .toml .cfg .ini .lock .jinja .patch .diff"
)
_JUNK_NAMES = re.compile(
    r"(?:tokenizer|vocab|merges|special_tokens|added_tokens|requirements|wandb-summary|wandb-metadata|wandb-events)\b.*"
    r"|debug(?:-\w+)?\.log|(?:all|train|eval|test|predict)_results\.json|.*(?:config|\.index)\.json"
)
_OUR_REPORT = re.compile(
    rb'\{\s*"schema_version": \d+,\s*"(?:runs|input)"|::\w+ [^\n]*title=lossdoctor|run,series,index,step,time,value'
    rb"|[\d,]+ runs: [\d,]+ (?:failed|with warnings|healthy)"
    rb"|[^\n]+(?:   |\n  )(?:FAILED|WARNING|HEALTHY)(?:   |\n  )[\w.-]+,\s"
)
_REPORT_HEAD_BYTES = 1024
_JUNK_FOLDERS = word_set("__pycache__ node_modules site-packages venv")


class Source(NamedTuple):
    """The files of one run as one logger wrote it, or one file that names several runs."""

    reader: type[Reader]
    files: tuple[Path, ...]
    place: Path  # the file, or the folder that the files share

    def open(self, options: ReadOptions) -> Reader:
        return self.reader(self.files, options)

    def written_at(self) -> float:
        return max((file.stat().st_mtime for file in self.files if file.exists()), default=0.0)


class Discovery:
    """Remembers what each file turned out to be, since `watch` looks again and again."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.problems: dict[Path, str] = {}
        self._known: dict[Path, tuple[int, type[Reader] | None]] = {}
        self._forced = reader_named(options.input_format) if options.input_format else None

    def sources(self) -> list[Source]:
        if not self.path.is_dir():
            reader = self._forced or recognise(self.path, self.options)
            return [Source(reader, (self.path,), self.path)] if reader else []
        self.problems = {}
        grouped: dict[tuple[type[Reader], Path], list[Path]] = {}
        for file in self._files():
            if reader := self._reader_of(file):
                grouped.setdefault((reader, reader.run_key(file)), []).append(file)
        sources = [
            Source(self._forced or reader, tuple(files), files[0] if len(files) == 1 and key.suffix else key)
            for (reader, key), files in grouped.items()
            if self._forced in (None, reader) or (self.options.input_format, reader.name) == ("tbparse", "tensorboard")
        ]
        return _without_older_checkpoints(sources)

    def _files(self) -> Iterator[Path]:
        seen_folders, seen_files = set(), set()

        def note(error: OSError) -> None:
            self.problems[Path(error.filename)] = error.strerror or "it cannot be read"

        for folder, subfolders, names in os.walk(self.path, onerror=note, followlinks=True):
            here = Path(folder)
            if (real := here.resolve()) in seen_folders or (
                here != self.path and self.path.resolve().is_relative_to(real)
            ):
                subfolders.clear()
                continue
            seen_folders.add(real)
            # Links go last, so that a run is known by its own name and not as "latest-run".
            subfolders[:] = sorted(
                (name for name in subfolders if not name.startswith(".") and name not in _JUNK_FOLDERS),
                key=lambda name: ((here / name).is_symlink(), name),
            )
            for file in (here / name for name in sorted(names) if not _is_junk(name)):
                if os.path.isfile(file) and (target := file.resolve()) not in seen_files:  # noqa: PTH113 - never raises
                    seen_files.add(target)
                    yield file

    def _reader_of(self, file: Path) -> type[Reader] | None:
        try:
            size = file.stat().st_size
            if self._known.get(file, (-1,))[0] != size:
                self._known[file] = (size, None if _is_our_report(file) else recognise(file, self.options))
        except FileNotFoundError:
            return None
        except (OSError, LossDoctorError) as error:
            self.problems[file] = getattr(error, "strerror", None) or str(error)
            return None
        return self._known[file][1]


def _is_our_report(file: Path) -> bool:
    with file.open("rb") as opened:
        return bool(_OUR_REPORT.match(opened.read(_REPORT_HEAD_BYTES)))


def _is_junk(name: str) -> bool:
    if "tfevents" in name:
        return False
    return name.startswith(".") or Path(name).suffix.lower() in _JUNK_SUFFIXES or bool(_JUNK_NAMES.fullmatch(name))


def _without_older_checkpoints(sources: list[Source]) -> list[Source]:
    """Each Hugging Face checkpoint holds the history so far, so the furthest holds all that the others do.

    The last one written is kept too: in a folder that was used again, it is another run's.
    """
    by_run: dict[Path, dict[Source, float]] = {}
    for source in (source for source in sources if source.place.name.startswith("trainer_state.json")):
        folder = source.place.parent
        step = re.fullmatch(r"checkpoint-(\d+)", folder.name)
        by_run.setdefault(folder.parent if step else folder, {})[source] = float(step[1]) if step else float("inf")
    older = set[Source]()
    for steps in by_run.values():
        furthest = max(steps, key=steps.__getitem__)
        latest = max(steps, key=lambda source: (source.written_at(), steps[source]))
        older |= set(steps) - {furthest, latest}
    return [source for source in sources if source not in older]
