"""Replay labelled logs piece by piece, and count the runs that `watch` and `run` would stop.

    python tests/benchmarks/replay.py CORPUS [EVERY]

CORPUS holds `cases.jsonl`. Each line has a `path`, a `verdict`, a `loss` and `events` with their readings.
Each log is read once. It is then judged as a run still going, as it stood after each of up to 150 readings,
and after every fifth reading that follows a labelled onset. With EVERY, a good run is judged at only one in so many
of those places, which is quicker.
"""

import json
import statistics
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from loss_doctor.diagnose import diagnose
from loss_doctor.identify import identify
from loss_doctor.model.run import Live
from loss_doctor.readers.base import ReadOptions
from loss_doctor.settings import Settings
from loss_doctor.sources.files import FileSource

FORMATS = Settings().formats
PIECES, LONG_TROUBLE = 150, 50
MOST_FALSE_STOPS, LEAST_EARLY_STOPS = 1 / 300, 0.85


def logs_of(path):
    source = FileSource(str(path), path, ReadOptions())
    source.poll(final=True)
    return [piece.log for piece in source.pieces()]


def until(log, row):
    columns = tuple(column.select(column.row <= row) for column in log.columns if column.row[0] <= row)
    events = tuple(event for event in log.events if event.row <= row)
    return replace(log, columns=columns, events=events, last_words=None, last_time=None, console=None)


def first_stop(log, onset, every):
    """The reading after which the job would be stopped, and why."""
    loss = identify(log, "run", FORMATS).loss
    if loss is None:
        return None
    places = set(np.linspace(0, len(loss) - 1, PIECES).astype(int).tolist()) | set(range(0, 200, 5))
    places |= set(range(onset + 4, onset + 300, 5)) if onset is not None else set()
    for place in sorted(place for place in places if place < len(loss))[:: every if onset is None else 1]:
        run = identify(until(log, loss.row[place]), "run", FORMATS)
        diagnosis = diagnose(replace(run, live=Live(job_alive=True)), Settings(), "run")
        if diagnosis.verdict == "failed":
            return place, next(finding.message for finding in diagnosis.findings if finding.severity == "error")
    return None


def main(corpus, every):
    good, stopped, long_failures, delays = 0, 0, 0, []
    for case in map(json.loads, (corpus / "cases.jsonl").read_text().splitlines()):
        onsets = [event["at"] for event in case["events"] if event["kind"] in ("nan", "divergence") and event.get("at")]
        points = (case["loss"] or {}).get("points") or 0
        failed = case["verdict"] == "failed"
        if failed and not (onsets and points - onsets[0][1] >= LONG_TROUBLE):
            continue
        onset = onsets[0][1] if failed else None
        stop = next(filter(None, (first_stop(log, onset, every) for log in logs_of(corpus / case["path"]))), None)
        good, long_failures = good + (not failed), long_failures + failed
        if stop and not failed:
            stopped += 1
            print(f"stopped {case['id']} at reading {stop[0]}: {stop[1]}")
        elif failed and stop and stop[0] < points - 1:
            delays.append(max(0, stop[0] - onset + 1))
        elif failed:
            print(f"did not stop {case['id']} early")
    print(f"good runs stopped: {stopped} of {good}")
    print(f"long failures stopped early: {len(delays)} of {long_failures}")
    print(f"median delay: {statistics.median(delays):g} readings")
    return int(stopped > MOST_FALSE_STOPS * good or len(delays) < LEAST_EARLY_STOPS * long_failures)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        sys.exit(main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1))
