"""What a log says, with no view on what it means.

Every source is a sparse table. Its rows are in the order they were written, and a row number is the
coordinate that columns, events and findings share. A step is only a label.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats, Ints, Mask

# Columns that readers make up, because the log gives these numbers no name.
BAR = "(progress bar)"  # the counter of a bar that shows other numbers
BARE_BAR = "(bare progress bar)"  # the counter of a bar that shows no other numbers
SIDE_BAR = "(side bar)"  # the counter of an evaluation, a download or other work that is not training
COUNTER = "(n of N)"
LEADING_NUMBER = "(first number on the line)"
COUNTED_STEPS, COUNTED_EPOCHS = "(steps)", "(epochs)"  # as in "after 10 steps"
RECORD_STEP = "(step)"  # a step that the file format itself stores
CLOCK = "(clock)"
ELAPSED = "(elapsed)"
STREAM = "(stream) "  # followed by the prefix, such as a container's name, of the lines that the column marks
MEAN_OF = "(mean of) "  # followed by the name of a meter that also shows its mean so far: "Acc 68.7 (75.4)"
UNREAD_LINE = "(unread line)"  # 1 for each line that speaks of a loss, and from which none could be taken


def total_of(counter: str) -> str:
    """Returns the name of the column that holds the N of a counter's n/N."""
    return f"{counter} (total)"


def is_made_up(name: str) -> bool:
    """Whether a reader gave a column this name, and not the log."""
    return name.startswith("(") or name.endswith(total_of(""))


def marks_before(marks: Ints, rows: Ints) -> Mask:
    """For each row, whether one of the ascending `marks` lies after the row before it, and not after itself."""
    if not len(marks):
        return np.zeros(len(rows), np.bool_)
    return np.asarray(np.diff(np.searchsorted(marks, rows, side="right"), prepend=0) > 0)


class Heading(StrEnum):
    """A line that says what the lines below it are. Each kind is a column, named by its value."""

    EVALUATION = "(evaluation heading)"
    TRAINING = "(training heading)"
    FOLD = "(fold heading)"  # names a model; the column holds a hash of its words
    STAGE = "(stage heading)"
    SOURCE = "(source code)"  # a line of the script itself


class EventKind(StrEnum):
    """What a marked line says.

    Readers make one event of a whole trace, so CHAINED, CLEANUP, WARNING and the kinds of frame that show where a
    traceback is from are only ever seen on single lines.
    """

    TRACEBACK = auto()  # a traceback whose error was not found
    CHAINED = auto()  # says that the next traceback arose from the last
    WARNING = auto()
    STACK_FRAME = "stack-frame"  # of any language but Python
    HANDLED = auto()  # a trace that does not end the job, or the line that announces one
    CLEANUP = auto()  # a frame that shows its traceback to be from tidying up at exit, or from a shell's chores
    TRAINING_FRAME = "training-frame"  # a frame that shows its traceback to be from a trainer's loop
    EVALUATION_FRAME = "evaluation-frame"
    TOP_FRAME = "top-frame"  # of a whole program or process
    EXCEPTION = auto()
    ERROR = auto()  # only says "error", as programs also do before they go on
    FATAL = auto()  # a signal, an abort, the scheduler
    LAUNCHER = auto()  # says that the job died, but not why
    INTERRUPT = auto()
    CHECKPOINT = auto()
    CHECKPOINT_REMOVED = "checkpoint-removed"
    RESUME = auto()
    SETUP = auto()
    LAUNCH = auto()  # the log's first line, or a shell's command, comes again, as where launches share a file
    FINISH = auto()
    CELL = auto()  # the output of a notebook's next cell begins
    CLOSED = auto()  # a tracker closed the run, which it does after a crash too
    # What `lossdoctor run` adds to a job's log. Between STOPPING and STOPPED, it is ending the job.
    STOPPING = auto()
    STOP_DETAIL = "stop-detail"
    STOPPED = auto()
    RELAUNCH = auto()


GUARD_NOTES = (EventKind.STOPPING, EventKind.STOP_DETAIL, EventKind.STOPPED, EventKind.RELAUNCH)
GUARD_MARK = "[lossdoctor] "
CELL_MARK = "(next cell)"  # what the notebook reader writes between cells
DEAD_KERNEL = "KernelError"  # and for a kernel that died
TROUBLE = (
    EventKind.TRACEBACK,
    EventKind.STACK_FRAME,
    EventKind.EXCEPTION,
    EventKind.ERROR,
    EventKind.FATAL,
    EventKind.LAUNCHER,
    EventKind.INTERRUPT,
)
LAUNCHES = (EventKind.RESUME, EventKind.RELAUNCH, EventKind.LAUNCH)
NEW_STARTS = (*LAUNCHES, EventKind.SETUP)
AFTER_EVERY_ROW = (1 << 31) - 1  # the largest row number that an int32 holds


class Topic(StrEnum):
    """What an error, or a log's last line, is about."""

    ECHO = auto()  # what the other processes, or a wrapper, say when one of them dies
    EXIT_STATUS = "exit-status"
    WARNING = auto()  # logged at that level
    THREAD = auto()  # from a thread other than the main one
    DEBUGGER = auto()
    GPU_MEMORY = "gpu-memory"
    HOST_MEMORY = "host-memory"  # also a bare kill, which is all that the kernel's killer leaves
    MEMORY_LIMIT = "memory-limit"  # says outright that the host's memory limit was hit
    HANG_UP = "hang-up"
    NO_DATA = "no-data"
    MISSING_MODULE = "missing-module"
    SHARED_MEMORY = "shared-memory"
    TIME_LIMIT = "time-limit"
    DISK_FULL = "disk-full"
    DEVICE_ASSERT = "device-assert"
    FLASH_ATTENTION_GPU = "flash-attention-gpu"
    COLLECTIVE_TIMEOUT = "collective-timeout"
    PEER_TIMEOUT = "peer-timeout"  # of gloo or of the rendezvous
    TRANSIENT = auto()  # of the network, the hardware or the cluster, and not of the job
    SIGNAL = auto()
    BUG = auto()  # in the job's own code, whatever else the message mentions
    CHAINED = auto()  # raised while the error before it was being handled
    UNCAUGHT = auto()  # its traceback reaches the top level. One that a function caught begins at that function
    IN_TRAINING = "in-training"  # its traceback passes through a trainer's loop
    IN_EVALUATION = "in-evaluation"
    START_UP = "start-up"  # cannot strike a job that is already training
    SCRIPT = auto()  # a line of the shell script that starts the job
    CANCELLED = auto()  # by a person
    UNSCALE_FP16 = "unscale-fp16"
    UNWRITABLE = auto()
    UNREADABLE = auto()  # a saved file is cut short, or lacks a part
    BACKWARD_GRAPH = "backward-graph"
    BAD_MEMORY_ACCESS = "bad-memory-access"
    MISSING_FILE = "missing-file"
    NAN = auto()
    LOSS_SCALE = "loss-scale"
    COUNTING_TOKENS = "counting-tokens"
    BAR_STILL_OPEN = "bar-still-open"  # the trainer draws its bar once more after this line
    AT_WORK = "at-work"  # evaluating, saving or the like


class Quote(NamedTuple):
    """Words of the log, and the 1-based line they are on where it has lines."""

    text: str
    line: int | None = None
    topics: frozenset[Topic] = frozenset()
    is_heartbeat: bool = False  # the line has a timestamp, and repeats a recent line but for its numbers


class Event(NamedTuple):
    """A line that matters for its words. It came just before the row numbered `row`."""

    kind: EventKind
    text: str
    row: int
    line: int | None = None
    step: float | None = None
    time: float | None = None
    topics: frozenset[Topic] = frozenset()
    file: str | None = None  # only if it is not the file of the run's loss
    opening: Quote | None = None  # the first line of the traceback that this one ends
    lines_below: int = 0  # only where the log's lines have no numbers to give
    path: str | None = None  # of a checkpoint, where it need not be picked out of the text


class Fact(StrEnum):
    """Something that a log says of its whole run. A few carry a value, such as the size of the vocabulary."""

    FP16 = "fp16"
    BF16 = "bf16"
    T5 = "t5"
    FLASH_ATTENTION = "flash-attention"
    VOCABULARY = "vocabulary"
    CLASSES = auto()  # that a classifier chooses among
    LANGUAGE_MODEL = "language-model"
    LEARNING_RATE = "learning-rate"  # as set, which is the peak of most schedules
    OPTIMIZER = auto()
    ACCUMULATION = auto()  # batches in each update
    LORA = auto()
    GROUPED_BY_LENGTH = "grouped-by-length"
    DEEPSPEED = "deepspeed"
    DIFFUSION = "diffusion"
    NO_GRADIENTS = "no-gradients"
    LABELS_MASKED = "labels-masked"
    GTX_16 = "gtx-16"
    SEVERAL_GPUS = "several-gpus"
    DIED_EVALUATING = "died-evaluating"
    RUNNING_MEAN = "running-mean"  # the loss is the mean of its epoch so far
    EXACT_MEAN = "exact-mean"  # that mean is unweighted, and has enough digits to work out each batch's loss
    UNSHUFFLED = auto()  # the trainer always reads its data in order
    ENDS_UNANNOUNCED = "ends-unannounced"  # the trainer prints nothing after its last epoch
    UNLABELLED_TESTS = "unlabelled-tests"  # the trainer's bar for an evaluation looks just like that of an epoch
    ROUNDED_RATE = "rounded-rate"  # the learning rate is printed with too few decimals to tell a small one from 0
    SILENT_BAR = "silent-bar"  # off a terminal, the trainer's bar shows nothing until the end
    SENT_TO_TRACKER = "sent-to-tracker"  # steps were logged there, whether or not the console shows them
    TRANSFORMERS = "transformers"
    MARKED_FAILED = "marked-failed"  # by its tracker, which may do so after Ctrl-C too
    TRAINER = auto()  # set-up that only training needs, such as an optimizer
    TOTAL_STEPS = "total-steps"  # the planned length of a run that has not ended
    TOTAL_EPOCHS = "total-epochs"


@dataclass(frozen=True, eq=False, repr=False)
class Column:
    """One named quantity. NaN means that the log said NaN; what was not logged has no row."""

    name: str
    row: Ints
    value: Floats
    unit: str = ""

    def __len__(self) -> int:
        return len(self.row)

    def select(self, which: Mask | Ints | slice) -> Column:
        return replace(self, row=self.row[which], value=self.value[which])

    def on(self, rows: Ints) -> Floats:
        """Returns the value on each of these rows, or NaN where there is none."""
        if np.array_equal(self.row, rows):
            return self.value
        if not len(self.row):
            return np.full(len(rows), np.nan)
        nearest = np.minimum(np.searchsorted(self.row, rows), len(self.row) - 1)
        return np.where(self.row[nearest] == rows, self.value[nearest], np.nan)

    def latest(self, rows: Ints) -> Floats:
        """Returns the last value on or before each of these rows, or NaN where there is none."""
        if np.array_equal(self.row, rows) or not len(self.row):
            return self.on(rows)
        before = np.searchsorted(self.row, rows, side="right") - 1
        return np.where(before >= 0, self.value[before], np.nan)

    def joined(self, *others: Column) -> Column:
        rows = np.concatenate([part.row for part in (self, *others)])
        order = np.argsort(rows, kind="stable")
        return replace(self, row=rows[order], value=np.concatenate([part.value for part in (self, *others)])[order])


class Template(NamedTuple):
    """A kind of line or record."""

    names: tuple[str, ...] = ()
    # A word such as "validation": one that stands before each of `names`, or one that labels the whole record.
    splits: tuple[str, ...] = ()
    split: str = ""
    dialect: bool = False  # it is a known trainer's own line

    def split_of(self, name: str) -> str:
        return self.splits[self.names.index(name)] if name in self.names else self.split


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    """Where the rows came from."""

    file: str
    line: Ints | None = None
    offset: Ints | None = None
    # Fetches the text at some offsets. Lines are read again when quoted, so that memory follows the readings.
    fetch: Callable[[Sequence[int]], list[str]] | None = None

    def line_of(self, row: int) -> int | None:
        return None if self.line is None or row >= len(self.line) else int(self.line[row])

    def quote(self, rows: Sequence[int]) -> dict[int, Quote]:
        """Returns the text of these rows by row number, where it can be read again."""
        if self.fetch is None or self.offset is None:
            return {}
        offsets = self.offset
        wanted = sorted({row for row in rows if row < len(offsets)}, key=lambda row: offsets[row])
        texts = self.fetch([int(offsets[row]) for row in wanted])
        return {row: Quote(text, self.line_of(row)) for row, text in zip(wanted, texts, strict=False) if text}


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """All that a reader found about one run."""

    format: str
    origin: Origin
    columns: tuple[Column, ...]
    name: str = ""  # only where the source names several runs
    templates: tuple[Template, ...] = ()
    template_of: Ints | None = None  # each row's index in `templates`
    events: tuple[Event, ...] = ()
    facts: Mapping[Fact, str] = field(default_factory=dict)
    hyperparameters: Mapping[str, object] = field(default_factory=dict)  # as a tracker stored them; may be nested
    dialects: tuple[int, ...] = ()  # the indices in `Formats.dialects` of the dialects that the log is written in
    notices: tuple[str, ...] = ()
    # For each column of a table with cells that are neither blank nor a number: how many, and the first.
    unreadable: Mapping[str, tuple[int, str]] = field(default_factory=dict)
    printed: bool = False  # console text, where bars redraw and ranks repeat
    last_words: Quote | None = None
    last_time: float | None = None
    console: Log | None = None  # what was printed beside the records

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)
