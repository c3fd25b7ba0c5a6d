"""TensorBoard event files: one file, or all the files of a run's folder in the order they were written."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from loss_doctor.formats import built_in
from loss_doctor.formats.vocabulary import Sense
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.hyperparameters import flat
from loss_doctor.model.log import CLOCK, RECORD_STEP, Column, Event, EventKind, Fact, Log, Origin
from loss_doctor.readers.base import ReadOptions, StreamReader
from loss_doctor.readers.hyperparameters.plugin import HPARAMS_TAG, hparams_in
from loss_doctor.readers.protowire import FIXED32, FIXED64, VARINT, Interner, Spans, Wire, tag
from loss_doctor.readers.store import ColumnStore
from loss_doctor.readers.stream import Stream, head_of
from loss_doctor.readers.tfrecord import Framer, intact, starts_with_header

_FLOAT32, _FLOAT64, _STRING = 1, 2, 7
# Larger records hold images or graphs. Their checksums are checked only if they also hold a scalar.
_ALWAYS_CHECKED_BYTES = 512
_MOST_TEXTS, _LONGEST_TEXT = 8, 1 << 16
_RUN_NUMBER_DIGITS = 3
_SECONDS_SINCE_1970 = r"\d{10}\.\d+"


def part_of_run(folder: Path) -> bool:
    """Whether a folder holds one split of its parent's run: Keras's `train`, or `add_scalars`'s `loss_val`."""
    vocabulary, name = built_in().vocabulary, folder.name
    if sum(map(str.isdigit, name)) >= _RUN_NUMBER_DIGITS:
        return False
    words, splits = set(vocabulary.words_of(name)), vocabulary.lists["@evaluation"] | vocabulary.lists["@training"]
    is_metric = vocabulary.means(name, Sense.LOSS, Sense.RATE) or words & {"acc", "accuracy"}
    return bool(is_metric and (words & splits or has_events(folder.parent))) or name.lower() in splits | {"metrics"}


def has_events(folder: Path) -> bool:
    return any(folder.glob("*tfevents*"))


def _only_adds_hparams(file: Path) -> bool:
    """PyTorch's `add_hparams` writes to a folder of its own, named for the time. Its scalars are closing summaries."""
    folder = file.parent
    return bool(
        re.fullmatch(_SECONDS_SINCE_1970, folder.name) and has_events(folder.parent) and HPARAMS_TAG in head_of(file)
    )


class _EventFile:
    """The scalars of one file."""

    def __init__(self, prefix: str, options: ReadOptions, has_curves: bool = True) -> None:
        self.store = ColumnStore(options.vocabulary)
        self.framer = Framer()
        self.facts: dict[Fact, str] = {}
        self.hyperparameters: dict[str, object] = {}
        self.first_time = np.inf
        self._prefix, self._options, self._has_curves = prefix, options, has_curves
        self._tags = Interner()
        self._texts_read = 0
        self._step, self._time = self.store.id_of(RECORD_STEP), self.store.id_of(CLOCK)

    def feed(self, chunk: bytes) -> None:
        if (framed := self.framer.feed(chunk)) is None:
            return
        wire, records = framed
        times, steps, summaries = wire.fields(records, tag(1, FIXED64), tag(2, VARINT), tag(5))
        (values,) = wire.fields(summaries, tag(1))
        if self._options.hyperparameters and HPARAMS_TAG in wire.data:
            self.hyperparameters |= hparams_in(wire, values)
        if not self._has_curves:
            return
        names, simple, tensors = wire.fields(values, tag(1), tag(2, FIXED32), tag(8))
        number, scalar = np.zeros(len(values.start)), np.zeros(len(values.start), np.bool_)
        number[simple.owner], scalar[simple.owner] = wire.floats(simple.start, "<f4"), True
        if len(tensors.owner):
            which, numbers = self._tensor_scalars(wire, tensors)
            number[tensors.owner[which]], scalar[tensors.owner[which]] = numbers, True

        record_of = summaries.owner[values.owner]
        checked = records.end - records.start <= _ALWAYS_CHECKED_BYTES
        checked[record_of[scalar]] = True
        sound = np.ones(len(checked), np.bool_)
        sound[checked] = intact(wire, records.take(checked))
        self.framer.damaged_places += int((~sound).sum())

        time = np.zeros(len(sound))
        time[times.owner] = wire.floats(times.start, "<f8")
        names = names.take((scalar & sound[record_of])[names.owner])
        if len(kept := names.owner):
            rows, record = np.arange(len(kept)), record_of[kept]
            self.store.add_mixed(self._columns(wire, names), rows, number[kept])
            self.store.add(self._step, rows, wire.integers(steps, len(sound))[record].astype(np.float64))
            self.store.add(self._time, rows, time[record])
            self.first_time = self.first_time if self.store.rows else time[record[0]]
            self.store.rows += len(kept)

    def _columns(self, wire: Wire, names: Spans) -> Ints:
        hashes = wire.hashes(names)
        if len(new := self._tags.unknown(hashes)):
            self._tags.learn(hashes[new], [self._column(name) for name in wire.texts(names.take(new))])
        return self._tags.numbers(hashes)

    def _column(self, tag_bytes: bytes) -> int:
        name = tag_bytes.decode(errors="replace")
        if self._prefix and self._prefix.lower() != "train":
            name = f"{self._prefix}/{name}"
        return self.store.id_of(name)

    def _tensor_scalars(self, wire: Wire, tensors: Spans) -> tuple[Ints, Floats]:
        """Which tensors hold one number, and those numbers."""
        types, raw, floats, doubles, texts = wire.fields(tensors, tag(1, VARINT), tag(4), tag(5), tag(6), tag(8))
        dtype = wire.integers(types, len(tensors.start))
        number, scalar, settled = np.zeros(len(dtype)), np.zeros(len(dtype), np.bool_), dtype == _STRING
        for field, code, layout in ((raw, _FLOAT32, "<f4"), (floats, _FLOAT32, "<f4"), (raw, _FLOAT64, "<f8"),
                                    (doubles, _FLOAT64, "<f8")):  # fmt: skip
            typed = field.take(dtype[field.owner] == code)
            single = typed.take(typed.end - typed.start == np.dtype(layout).itemsize)
            number[single.owner], scalar[single.owner] = wire.floats(single.start, layout), True
            settled[typed.owner] = True
        unusual = np.flatnonzero(~settled & (tensors.end - tensors.start < 64))
        for place, message in zip(unusual.tolist(), wire.texts(tensors.take(unusual)), strict=True):
            if (value := _unusual_scalar(message)) is not None:
                number[place], scalar[place] = value, True
        for text in wire.texts(texts.take(np.arange(min(len(texts.owner), _MOST_TEXTS - self._texts_read)))):
            self._texts_read += 1
            self._take_text(text[:_LONGEST_TEXT].decode(errors="replace"))
        return np.flatnonzero(scalar), number[scalar]

    def _take_text(self, text: str) -> None:
        self.facts = self._options.formats.facts_in(text) | self.facts
        # Transformers and CleanRL write their arguments as text.
        if self._options.hyperparameters:
            from loss_doctor.readers.hyperparameters.dumps import dumped_in

            self.hyperparameters = dumped_in(text) | self.hyperparameters


def _unusual_scalar(message: bytes) -> float | None:
    """Integers and half floats are rare enough to go through TensorBoard's own classes."""
    from tensorboard.compat.proto.tensor_pb2 import TensorProto
    from tensorboard.util.tensor_util import make_ndarray

    try:
        tensor = TensorProto.FromString(message)
        if any(dimension.size != 1 for dimension in tensor.tensor_shape.dim):
            return None
        if tensor.dtype == 14:  # bfloat16 is the top half of a float32, and make_ndarray has no type for it
            bits = tensor.half_val[0] if tensor.half_val else int.from_bytes(tensor.tensor_content, "little")
            return float(np.uint32(bits << 16).view(np.float32))
        return float(make_ndarray(tensor).item())
    except Exception:  # whatever the library makes of a strange tensor, it is no scalar
        return None


class TensorBoardReader(StreamReader):
    name, stream_type = "tensorboard", Stream

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        curves = [file for file in files if len(files) == 1 or not _only_adds_hparams(file)]
        self._several_folders = len({file.parent for file in curves}) > 1
        self._parts = [
            _EventFile(
                file.parent.name if self._several_folders and part_of_run(file.parent) else "", options, file in curves
            )
            for file in files
        ]
        self._final = False

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return starts_with_header(head)

    @staticmethod
    def run_key(file: Path) -> Path:
        return file.parent.parent if part_of_run(file.parent) or _only_adds_hparams(file) else file.parent

    def poll(self, final: bool) -> bool:
        self._final, grew = final, False
        for stream, part in zip(self.streams, self._parts, strict=True):
            for chunk in stream.chunks():
                part.feed(chunk)
                grew = True
        return grew

    def logs(self) -> list[Log]:
        notices = self.stream_notices()
        for file, part in zip(self.files, self._parts, strict=True):
            notices += part.store.notices
            if part.framer.damaged_places:
                notices.append(f"{file.name} is damaged in {part.framer.damaged_places} place(s), which were skipped.")
            elif part.framer.cut_off and self._final:
                notices.append(f"The last record of {file.name} is cut off and was left out.")
        order = sorted(range(len(self._parts)), key=lambda place: self._parts[place].first_time)
        columns = _joined([self._parts[place].store for place in order], self.options)
        if self._several_folders:
            columns = _by_time(columns)
        log = Log(
            self.name,
            Origin(str(self.files[0])),
            tuple(columns),
            events=() if self._several_folders else tuple(self._new_files(order)),
            facts={key: fact for part in self._parts for key, fact in part.facts.items()},
            hyperparameters=flat(*(part.hyperparameters for part in self._parts)),
            notices=tuple(notices),
        )
        return [log]

    def _new_files(self, order: list[int]) -> Iterator[Event]:
        """A job opens a new file each time it starts."""
        row = 0
        for place in order:
            if row and self._parts[place].store.rows:
                yield Event(EventKind.RESUME, self.files[place].name, row)
            row += self._parts[place].store.rows


def _joined(stores: list[ColumnStore], options: ReadOptions) -> list[Column]:
    if len(stores) == 1:
        return list(stores[0].columns())
    whole = ColumnStore(options.vocabulary)
    for store in stores:
        for column in store.columns():
            whole.add(whole.id_of(column.name), column.row, column.value)
        whole.rows += store.rows
    return list(whole.columns())


def _by_time(columns: list[Column]) -> list[Column]:
    """Interleaves what was written to several folders at once. Each series keeps its own order."""
    clock = next((column for column in columns if column.name == CLOCK), None)
    if clock is None:
        return columns
    time = clock.value.copy()
    for column in columns:
        if column.name not in (CLOCK, RECORD_STEP):
            time[column.row] = np.maximum.accumulate(time[column.row])
    place = np.empty(len(time), np.int32)
    place[np.argsort(time, kind="stable")] = np.arange(len(time))
    moved = [Column(column.name, place[column.row], column.value) for column in columns]
    return [column.select(np.argsort(column.row)) for column in moved]
