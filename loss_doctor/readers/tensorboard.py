"""TensorBoard event files: one file, or all the files of a run's folder in the order they were written."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from loss_doctor.formats import built_in
from loss_doctor.formats.vocabulary import Sense
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.hyperparameters import flat
from loss_doctor.model.log import CLOCK, RECORD_STEP, Column, Event, EventKind, Fact, Log, Origin
from loss_doctor.readers.base import ReadOptions, StreamReader
from loss_doctor.readers.hyperparameters.plugin import HPARAMS_TAG, hparams_in
from loss_doctor.readers.protowire import FIXED32, FIXED64, VARINT, Interner, Spans, Wire, tag
from loss_doctor.readers.store import ColumnStore
from loss_doctor.readers.stream import Stream, head_of
from loss_doctor.readers.tfrecord import Framer, intact, starts_with_header

_FLOAT32, _FLOAT64, _STRING, _BFLOAT16 = 1, 2, 7, 14  # TensorFlow's numbers for these types
_LARGEST_SCALAR_TENSOR = 64  # bytes; a larger tensor is not worth parsing to see whether it holds one number
# Larger records hold images or graphs. Their checksums are checked only if they also hold a scalar.
_ALWAYS_CHECKED_BYTES = 512
# A run's settings are in its first texts. Later ones may be any number of samples.
_MOST_TEXTS, _LONGEST_TEXT = 8, 1 << 16
_RUN_NUMBER_DIGITS = 3  # a folder with this many digits in its name is a run of its own
_SECONDS_SINCE_1970 = r"\d{10}\.\d+"


def _is_part_of_run(folder: Path) -> bool:
    """Whether a folder holds one split of its parent's run: Keras's `train`, or `add_scalars`'s `loss_val`."""
    vocabulary = built_in().vocabulary
    name = folder.name
    if sum(map(str.isdigit, name)) >= _RUN_NUMBER_DIGITS:
        return False
    splits = vocabulary.lists["@evaluation"] | vocabulary.lists["@training"]
    if name.lower() in splits | {"metrics"}:
        return True
    words = set(vocabulary.words_of(name))
    is_metric = vocabulary.means(name, Sense.LOSS, Sense.RATE) or bool(words & {"acc", "accuracy"})
    return is_metric and (bool(words & splits) or _has_events(folder.parent))


def _has_events(folder: Path) -> bool:
    return any(folder.glob("*tfevents*"))


def _only_adds_hparams(file: Path) -> bool:
    """Whether PyTorch's `add_hparams` wrote a file, in a folder named for the time. Its scalars are only summaries."""
    folder = file.parent
    return bool(
        re.fullmatch(_SECONDS_SINCE_1970, folder.name) and _has_events(folder.parent) and HPARAMS_TAG in head_of(file)
    )


class _EventFile:
    """The scalars of one file."""

    def __init__(self, prefix: str, options: ReadOptions, has_curves: bool = True) -> None:
        self.store = ColumnStore(options.vocabulary)
        self.framer = Framer()
        self.facts: dict[Fact, str] = {}
        self.hyperparameters: dict[str, object] = {}
        self.first_time = np.inf
        self._prefix = prefix
        self._options = options
        self._has_curves = has_curves
        self._tags = Interner()
        self._texts_read = 0
        self._step_column, self._time_column = self.store.id_of(RECORD_STEP), self.store.id_of(CLOCK)

    def feed(self, chunk: bytes) -> None:
        framed = self.framer.feed(chunk)
        if framed is None:
            return
        wire, records = framed
        times, steps, summaries = wire.fields(records, tag(1, FIXED64), tag(2, VARINT), tag(5))
        (values,) = wire.fields(summaries, tag(1))
        if self._options.hyperparameters and HPARAMS_TAG in wire.data:
            self.hyperparameters |= hparams_in(wire, values)
        if not self._has_curves:
            return
        names, simple, tensors = wire.fields(values, tag(1), tag(2, FIXED32), tag(8))
        number = np.zeros(len(values.start))
        is_scalar = np.zeros(len(values.start), np.bool_)
        number[simple.owner] = wire.floats(simple.start, "<f4")
        is_scalar[simple.owner] = True
        if len(tensors.owner):
            which, numbers = self._tensor_scalars(wire, tensors)
            number[tensors.owner[which]] = numbers
            is_scalar[tensors.owner[which]] = True

        record_of = summaries.owner[values.owner]
        is_intact = self._check_records(wire, records, record_of[is_scalar])
        time = np.zeros(len(is_intact))
        time[times.owner] = wire.floats(times.start, "<f8")
        names = names.take((is_scalar & is_intact[record_of])[names.owner])
        kept = names.owner
        if len(kept):
            rows = np.arange(len(kept))
            record = record_of[kept]
            self.store.add_mixed(self._columns(wire, names), rows, number[kept])
            self.store.add(self._step_column, rows, wire.integers(steps, len(is_intact))[record].astype(np.float64))
            self.store.add(self._time_column, rows, time[record])
            if not self.store.rows:
                self.first_time = time[record[0]]
            self.store.rows += len(kept)

    def _check_records(self, wire: Wire, records: Spans, with_scalars: Ints) -> Mask:
        """Returns which records pass their checksums or need no check, and counts the others as damage."""
        checked = records.end - records.start <= _ALWAYS_CHECKED_BYTES
        checked[with_scalars] = True
        is_intact = np.ones(len(checked), np.bool_)
        is_intact[checked] = intact(wire, records.take(checked))
        self.framer.damaged_places += int((~is_intact).sum())
        return is_intact

    def _columns(self, wire: Wire, names: Spans) -> Ints:
        """Returns the id of the column for each tag."""
        hashes = wire.hashes(names)
        new = self._tags.unknown(hashes)
        if len(new):
            self._tags.learn(hashes[new], [self._column(name) for name in wire.texts(names.take(new))])
        return self._tags.numbers(hashes)

    def _column(self, tag_bytes: bytes) -> int:
        name = tag_bytes.decode(errors="replace")
        if self._prefix and self._prefix.lower() != "train":
            name = f"{self._prefix}/{name}"
        return self.store.id_of(name)

    def _tensor_scalars(self, wire: Wire, tensors: Spans) -> tuple[Ints, Floats]:
        """Returns the indices of the tensors that hold one number, and those numbers. Reads text tensors on the way."""
        types, raw, floats, doubles, texts = wire.fields(tensors, tag(1, VARINT), tag(4), tag(5), tag(6), tag(8))
        dtype = wire.integers(types, len(tensors.start))
        number = np.zeros(len(dtype))
        is_scalar = np.zeros(len(dtype), np.bool_)
        is_settled = dtype == _STRING
        for field, code, layout in ((raw, _FLOAT32, "<f4"), (floats, _FLOAT32, "<f4"), (raw, _FLOAT64, "<f8"),
                                    (doubles, _FLOAT64, "<f8")):  # fmt: skip
            typed = field.take(dtype[field.owner] == code)
            single = typed.take(typed.end - typed.start == np.dtype(layout).itemsize)
            number[single.owner] = wire.floats(single.start, layout)
            is_scalar[single.owner] = True
            is_settled[typed.owner] = True
        unusual = np.flatnonzero(~is_settled & (tensors.end - tensors.start < _LARGEST_SCALAR_TENSOR))
        for index, message in zip(unusual.tolist(), wire.texts(tensors.take(unusual)), strict=True):
            if (value := _unusual_scalar(message)) is not None:
                number[index] = value
                is_scalar[index] = True
        for text in wire.texts(texts.take(np.arange(min(len(texts.owner), _MOST_TEXTS - self._texts_read)))):
            self._texts_read += 1
            self._take_text(text[:_LONGEST_TEXT].decode(errors="replace"))
        return np.flatnonzero(is_scalar), number[is_scalar]

    def _take_text(self, text: str) -> None:
        self.facts = self._options.formats.facts_in(text) | self.facts
        # Transformers and CleanRL write their arguments as text.
        if self._options.hyperparameters:
            from loss_doctor.readers.hyperparameters.dumps import dumped_in

            self.hyperparameters = dumped_in(text) | self.hyperparameters


def _unusual_scalar(message: bytes) -> float | None:
    """Returns a tensor's one number, or None. Integers and half floats are rare enough for TensorBoard's own code."""
    from tensorboard.compat.proto.tensor_pb2 import TensorProto
    from tensorboard.util.tensor_util import make_ndarray

    try:
        tensor = TensorProto.FromString(message)
        if any(dimension.size != 1 for dimension in tensor.tensor_shape.dim):
            return None
        if tensor.dtype == _BFLOAT16:  # the top half of a float32, which make_ndarray has no type for
            bits = tensor.half_val[0] if tensor.half_val else int.from_bytes(tensor.tensor_content, "little")
            return float(np.uint32(bits << 16).view(np.float32))
        return float(make_ndarray(tensor).item())
    except Exception:  # whatever the library makes of a strange tensor, it is no scalar
        return None


class TensorBoardReader(StreamReader):
    name = "tensorboard"
    stream_type = Stream

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        with_curves = [file for file in files if len(files) == 1 or not _only_adds_hparams(file)]
        self._several_folders = len({file.parent for file in with_curves}) > 1
        self._parts: list[_EventFile] = []
        for file in files:
            prefix = file.parent.name if self._several_folders and _is_part_of_run(file.parent) else ""
            self._parts.append(_EventFile(prefix, options, has_curves=file in with_curves))
        self._final = False

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return starts_with_header(head)

    @staticmethod
    def run_key(file: Path) -> Path:
        return file.parent.parent if _is_part_of_run(file.parent) or _only_adds_hparams(file) else file.parent

    def poll(self, final: bool) -> bool:
        self._final = final
        grew = False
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
        order = sorted(range(len(self._parts)), key=lambda index: self._parts[index].first_time)
        columns = _joined([self._parts[index].store for index in order], self.options)
        if self._several_folders:
            columns = _by_time(columns)
        log = Log(
            self.name,
            Origin(str(self.files[0])),
            tuple(columns),
            events=() if self._several_folders else tuple(self._resume_events(order)),
            facts={key: fact for part in self._parts for key, fact in part.facts.items()},
            hyperparameters=flat(*(part.hyperparameters for part in self._parts)),
            notices=tuple(notices),
        )
        return [log]

    def _resume_events(self, order: list[int]) -> Iterator[Event]:
        """Yields a resume event for each file after the first, since a job opens a new file each time it starts."""
        row = 0
        for index in order:
            if row and self._parts[index].store.rows:
                yield Event(EventKind.RESUME, self.files[index].name, row)
            row += self._parts[index].store.rows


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
    new_row = np.empty(len(time), np.int32)
    new_row[np.argsort(time, kind="stable")] = np.arange(len(time))
    moved = [Column(column.name, new_row[column.row], column.value) for column in columns]
    return [column.select(np.argsort(column.row)) for column in moved]
