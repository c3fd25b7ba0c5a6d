"""Turns console text into columns and events.

Python interprets each distinct shape of frame once. numpy then extracts the numbers of all frames of that shape.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable
from functools import cache
from itertools import repeat

import numpy as np

from loss_doctor.errors import LimitError
from loss_doctor.formats.vocabulary import Sense
from loss_doctor.model import limits
from loss_doctor.model.arrays import Ints
from loss_doctor.model.hyperparameters import Hyperparameters
from loss_doctor.model.log import TROUBLE, Event, EventKind, Log, Origin, Quote
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.encoding import decode
from loss_doctor.readers.store import ColumnStore, GrowingArray, indices_by_id
from loss_doctor.readers.text.cut_line import trim_cut_frame
from loss_doctor.readers.text.digits import FRAME_ENDS, Chunk, Frames
from loss_doctor.readers.text.fields import visible
from loss_doctor.readers.text.interpreter import Interpreter
from loss_doctor.readers.text.layouts import BLANK, EVENT_KINDS, Layouts
from loss_doctor.readers.text.stamps import stamp_seconds, with_dates
from loss_doctor.readers.text.torn_bar import may_hold_a_bar, with_bars_rejoined
from loss_doctor.readers.text.traces import with_traces_parsed
from loss_doctor.readers.text.variety import simplified

# Of each kind of event, this many are kept from the start and from the end, which is enough to explain a flood.
_EVENTS_AT_EACH_END = 500
_EVENT_BYTES = 2000  # kept of an event's line, which is only quoted
_SHAPE_CACHE_BYTES = 64 * limits.MB
_SHAPE_OVERHEAD_BYTES = 120  # that Python spends on each entry of that cache
_RECENT_BYTES = 1 << 14  # kept to compare the last line with those before it
_OPENING_BYTES = 1 << 18  # searched for settings; the longest dumps, Megatron's and DeepSpeed's, take a fifth of it
# Interpreting this many new shapes in one chunk costs more than loading polars to make them alike.
_MOST_NEW_SHAPES = 3000
_SAMPLED_SHAPES = 100  # from which the number of new ones is estimated
_UNKNOWN = -1
_HEARTBEAT_LINES = 6  # a heartbeat's wording comes twice within this many last lines
_NUMERALS = b"0123456789., "
_WITH_TOPICS = (*TROUBLE, EventKind.HANDLED, EventKind.FINISH)
_MESSAGE_BELOW = re.compile(rb"\r?\n[ \t]{4,}([A-Z][a-z]+ [^\r\n]{8,})")
_STACK_FRAME = EVENT_KINDS.index(EventKind.STACK_FRAME)
_CRASHES = (EventKind.TRACEBACK, EventKind.EXCEPTION, EventKind.FATAL)

_RawEvent = tuple[int, int, int, bytes]  # offset, row, line, frame
# From a frame's index to the id of its layout, and whether that depends on a table's header.
_Interpret = Callable[[int], tuple[int, bool]]


class TextEngine:
    """Takes console text piece by piece, and gives the log of what it has taken so far."""

    def __init__(self, options: ReadOptions) -> None:
        self.store = ColumnStore(options.vocabulary)
        self.interpreter = Interpreter(options)
        self.layouts = Layouts(self.store, options.vocabulary)
        self._options = options
        self._has_many_shapes = False
        self._shapes: dict[bytes, int] = {b"": BLANK}  # the id of each one's layout
        self._tabular_shapes: list[bytes] = []  # whose meaning depends on a table's header
        self._cached_bytes = 0
        self._variants: dict[int, int] = {}  # the id of the layout for each hash from `Layouts.variants`
        self._lines, self._offsets = GrowingArray(np.int32), GrowingArray(np.int64)
        self._templates = GrowingArray(np.int32)
        # For each kind of event, the first ones and the last ones.
        self._events: dict[int, tuple[list[_RawEvent], deque[_RawEvent]]] = {}
        self._pending = self._recent = self._opening = b""
        self._line, self._offset = 1, 0
        self._last_frame: tuple[bytes, int] | None = None  # and its line
        self._last_stamped = b""

    def feed(self, data: bytes) -> None:
        if self._options.hyperparameters:
            self._opening += data[: _OPENING_BYTES - len(self._opening)]
        if may_hold_a_bar(data):
            data, self._pending = with_bars_rejoined(self._pending + data), b""
        end = max(map(data.rfind, FRAME_ENDS)) + 1
        if len(self._pending) + (0 if end else len(data)) > limits.LINE_BYTES:
            raise LimitError(f"line {self._line:,}", f"{limits.LINE_BYTES // limits.MB} MB")
        if not end:
            self._pending += data
            return
        whole, self._pending = self._pending + memoryview(data)[:end], data[end:]
        self._recent = (self._recent + whole[-_RECENT_BYTES:])[-_RECENT_BYTES:]
        self._take(whole)

    def skip(self, lines: int, size: int) -> None:
        """Passes over whole lines that another reader took."""
        self._line += lines
        self._offset += size

    def finish(self) -> None:
        """Reads a last frame that has no line end, without any number that may have been cut short."""
        last = self._pending
        self._pending = b""
        if last.strip():
            trimmed = trim_cut_frame(last, self._recent)
            if trimmed != last:
                notice = f"Line {self._line:,} may be cut off, so its last number was left out."
                self.interpreter.notices[notice] = None
            self._take(trimmed + b"\r")

    def _take(self, data: bytes) -> None:
        written, chunk, shapes = self._shaped(data)
        lines = self._line + np.cumsum(written.ends_line) - written.ends_line

        @cache
        def interpret(frame: int) -> tuple[int, bool]:
            text = decode(chunk.frame(frame))
            meaning = self.interpreter.interpret(text)
            return self.layouts.id_of(meaning, text), meaning.tabular

        ids = self._layout_ids(shapes, interpret)
        self._tell_variants_apart(chunk, ids, interpret)
        shown = np.flatnonzero(ids)
        if len(shown):
            self._store(written, chunk, shown, ids[shown], lines)
        self.skip(int(written.ends_line.sum()), len(data))

    def _shaped(self, data: bytes) -> tuple[Frames, Chunk, list[bytes]]:
        """Returns the frames as they were written, the same as they are read (perhaps simplified), and their shapes."""
        if not self._has_many_shapes:
            chunk = Chunk(data)
            shapes = chunk.shapes()
            self._has_many_shapes = self._should_simplify(shapes)
            if not self._has_many_shapes:
                return chunk, chunk, shapes
        written = Frames(data)
        chunk = simplified(written, self._options.formats)
        return written, chunk, chunk.shapes()

    def _should_simplify(self, shapes: list[bytes]) -> bool:
        # A user's pattern may need any word, and so may an entry with no cue.
        if len(shapes) <= _MOST_NEW_SHAPES or self._options.pattern or "" in self._options.formats.cues:
            return False
        sample = shapes[:: len(shapes) // _SAMPLED_SHAPES + 1]
        new_share = len(set(sample).difference(self._shapes)) / len(sample)
        return new_share * len(shapes) > _MOST_NEW_SHAPES

    def _layout_ids(self, shapes: list[bytes], interpret: _Interpret) -> Ints:
        """Returns the id of each frame's layout. Only the first frame of each new shape is interpreted."""
        if self._cached_bytes > _SHAPE_CACHE_BYTES:
            self._shapes = {b"": BLANK}
            self._tabular_shapes = []
            self._cached_bytes = 0
        known, tables = self._shapes, self.interpreter.tables
        ids = np.empty(len(shapes), np.int64)
        start = 0
        while start < len(shapes):
            rest = shapes[start:] if start else shapes
            ids[start:] = np.fromiter(map(known.get, rest, repeat(_UNKNOWN)), np.int64, len(rest))
            unknown = np.flatnonzero(ids == _UNKNOWN)
            new = rest if len(unknown) == len(rest) else [shapes[frame] for frame in unknown.tolist()]
            revision = tables.revision
            start = len(shapes)
            index = 0
            for shape in dict.fromkeys(new):
                index = new.index(shape, index)
                frame = int(unknown[index])
                known[shape], is_tabular = interpret(frame)
                self._cached_bytes += len(shape) + _SHAPE_OVERHEAD_BYTES
                if is_tabular:
                    self._tabular_shapes.append(shape)
                if tables.revision != revision:  # a new header: rows of numbers mean something else from here
                    start = frame + 1
                    new = new[: index + 1]
                    break
            ids[unknown[: len(new)]] = np.fromiter(map(known.get, new), np.int64, len(new))
            while tables.revision != revision and self._tabular_shapes:
                del known[self._tabular_shapes.pop()]
        return ids

    def _tell_variants_apart(self, chunk: Chunk, ids: Ints, interpret: _Interpret) -> None:
        """Corrects `ids` where digits change the meaning of a shape: `task1_loss` or `task2_loss`, exit code 0 or 1."""
        frames, hashes = self.layouts.variants(chunk, ids)
        if len(frames):
            distinct, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
            for index in np.argsort(first).tolist():
                if int(distinct[index]) not in self._variants:
                    self._variants[int(distinct[index])] = interpret(int(frames[first[index]]))[0]
            ids[frames] = np.array([self._variants[key] for key in distinct.tolist()])[inverse]

    def _store(self, written: Frames, chunk: Chunk, frames: Ints, ids: Ints, lines: Ints) -> None:
        """Stores the rows and events of the frames that are not blank, whose layouts are `ids`."""
        table = self.layouts.table
        records = table["records"][ids]
        # Of a bar that shows no other numbers, only the first and the last of several redraws in a row are kept.
        is_bare = table["bare_bar"][ids]
        redrawn = ((ids[:-1] == ids[1:]) & np.append(False, is_bare)[: len(ids) - 1]) | table["glued_bar"][ids[1:]]
        records[:-1][is_bare[:-1] & redrawn] = 0
        first_rows = np.cumsum(records) - records
        self._store_events(written, frames, table["event"][ids], self.store.rows + first_rows + records, lines)
        self._last_frame = (written.frame(frames[-1])[:_EVENT_BYTES], int(lines[frames[-1]]))
        if len(stamped := frames[table["stamped"][ids]]):
            self._last_stamped = written.frame(stamped[-1])[:_EVENT_BYTES]
        filled = np.flatnonzero(records)
        if len(filled):
            self.store.add_mixed(*self.layouts.extract(chunk, frames[filled], ids[filled], first_rows[filled]))
            row_frames = np.repeat(frames, records)
            self._templates.extend(self.layouts.templates_of(ids[filled]))
            self._lines.extend(lines[row_frames])
            self._offsets.extend(written.starts[row_frames] + self._offset)
            self.store.rows += len(row_frames)

    def _store_events(self, written: Frames, frames: Ints, kinds: Ints, rows: Ints, lines: Ints) -> None:
        continues_a_trace = np.append(False, (kinds[1:] == _STACK_FRAME) & (kinds[:-1] == _STACK_FRAME))
        marked = np.flatnonzero((kinds >= 0) & ~continues_a_trace)
        for kind, members in indices_by_id(kinds[marked]):
            first, last = self._events.setdefault(kind, ([], deque(maxlen=_EVENTS_AT_EACH_END)))
            room = _EVENTS_AT_EACH_END - len(first)
            for target, chosen in ((first, members[:room]), (last, members[room:][-_EVENTS_AT_EACH_END:])):
                at = frames[marked[chosen]]
                columns = (written.starts[at], written.ends[at], rows[marked[chosen]], lines[at])
                target.extend(
                    (self._offset + start, row, line, _event_bytes(written.data, start, end, kind))
                    for start, end, row, line in zip(*(column.tolist() for column in columns), strict=True)
                )

    def _parsed_events(self) -> tuple[Event, ...]:
        raw = sorted((*event, kind) for kind, ends in self._events.items() for end in ends for event in end)
        events = [self._event(visible(decode(frame)), row, line, kind) for _, row, line, frame, kind in raw]
        launches = [event for event in events if event.kind is EventKind.LAUNCH]
        # The first command and the first line that it prints are no launch that comes again.
        firsts = {self._options.formats.event_kind(event.text)[0]: event for event in reversed(launches)}
        return with_traces_parsed([event for event in events if not any(event is first for first in firsts.values())])

    def _event(self, text: str, row: int, line: int, kind: int) -> Event:
        topics = self._options.formats.topics_of(text) if EVENT_KINDS[kind] in _WITH_TOPICS else frozenset()
        return Event(EVENT_KINDS[kind], text, row, line, time=stamp_seconds(text), topics=topics)

    def _hyperparameters(self) -> Hyperparameters:
        """Returns the settings printed before the first reading, or before an early crash. Later lines hold results."""
        if not self._opening:
            return {}
        from loss_doctor.readers.hyperparameters.dumps import dumped_in

        means = self._options.vocabulary.means
        curves = [column for column in self.store.columns() if means(column.name, Sense.LOSS, Sense.REWARD)]
        longest = max(curves, key=len, default=None)
        if longest and len(longest) > 1:
            end = int(self._offsets.view[longest.row[0]])
        else:
            crashes = (first[0][0] for kind, (first, _) in self._events.items() if EVENT_KINDS[kind] in _CRASHES)
            end = min(crashes, default=_OPENING_BYTES)
        return dumped_in(decode(self._opening[:end]))

    def _last_words(self) -> Quote | None:
        if self._last_frame is None:
            return None
        frame, line = self._last_frame
        recent = [_wording(other) for other in self._recent.rsplit(b"\n", _HEARTBEAT_LINES + 1)[1:]]
        is_heartbeat = frame == self._last_stamped and recent.count(_wording(frame)) > 1
        text = visible(decode(frame))
        return Quote(text, line, self._options.formats.topics_of(text), is_heartbeat)

    def log(self, origin: Origin) -> Log:
        interpreter = self.interpreter
        trainers = (self._options.formats.dialects[index].format for index in interpreter.dialects)
        return Log(
            format=next(filter(None, trainers), "text"),
            origin=Origin(origin.file, self._lines.view, self._offsets.view, origin.fetch),
            columns=with_dates(self.store.columns()),
            templates=tuple(self.layouts.templates),
            template_of=self._templates.view,
            events=self._parsed_events(),
            facts=dict(interpreter.facts),
            hyperparameters=self._hyperparameters(),
            dialects=tuple(interpreter.dialects),
            notices=(*interpreter.notices, *self.store.notices),
            printed=True,
            last_words=self._last_words(),
            last_time=stamp_seconds(visible(decode(self._last_stamped))),
        )


def _wording(line: bytes) -> bytes:
    return line.translate(None, _NUMERALS).strip()


def _event_bytes(data: bytes, start: int, end: int, kind: int) -> bytes:
    """Returns an event's line. An exception whose message is indented below it gets that too."""
    text = data[start : min(end, start + _EVENT_BYTES)]
    is_bare = EVENT_KINDS[kind] is EventKind.EXCEPTION and text.rstrip().endswith(b"Error:")
    message = _MESSAGE_BELOW.match(data, end, end + _EVENT_BYTES) if is_bare else None
    return text.rstrip() + b" " + message[1] if message else text
