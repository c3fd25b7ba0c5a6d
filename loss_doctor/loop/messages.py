"""What lossdoctor says inside another program, and how it keeps its own errors to itself."""

from __future__ import annotations

import os
import sys
import traceback
from contextlib import suppress

from loss_doctor.display.masking import masked


class Messages:
    """Writes to standard error, since `warnings` can be set to raise."""

    def __init__(self) -> None:
        self._topics: set[str] = set()

    def say(self, message: str) -> None:
        with suppress(Exception):  # the stream may be closed
            # The trainer's bar may be on this line.
            print(f"\nlossdoctor: {masked(message)}", file=sys.stderr, flush=True)

    def say_once(self, topic: str, message: str) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            self.say(message)


class SuppressErrors:
    """A reusable context that lets no exception out into the training loop, and reports the first."""

    def __init__(self, messages: Messages) -> None:
        self._messages = messages

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if not isinstance(error, Exception):
            return False
        if os.environ.get("LOSSDOCTOR_DEBUG"):
            advice = "\n" + "".join(traceback.format_exception(error))
        else:
            advice = " Please report this; LOSSDOCTOR_DEBUG=1 shows where."
        self._messages.say_once("error", f"Training goes on, but may be unguarded after an error ({error!r}).{advice}")
        return True
