"""Joins the corpus's real console logs end to end, which labels the fall of the counter between them for free.

    python tests/benchmarks/joined_logs.py CORPUS

| Joined | Must give |
|---|---|
| A healthy log, twice | No failure. The second is a new try or a quotation, and no further epoch |
| A log that went NaN or diverged, and one of its own early lines | Still a failure |
| The same, and its own first lines, as a new try that got nowhere | Still a failure |
| A healthy log cut off by a crash, then the whole of it | A warning at most, and every reading |
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import loss_doctor

CRASH = b'\nTraceback (most recent call last):\n  File "train.py", line 9, in <module>\nOSError: [Errno 5] Input/output error\n'
LEAST_READINGS = 20
FLOOR = 0.9


def scanned(folder, *parts):
    path = folder / "joined.log"
    path.write_bytes(b"".join(parts))
    return loss_doctor.scan(path)[0]


def checks(case, text, folder):
    alone = scanned(folder, text)
    run = alone._run
    if (
        not run.loss
        or len(run.loss) < LEAST_READINGS
        or run.loss.step is None
        or len(run.restarts)
        or run.format in ("csv", "jsonl")
    ):
        return
    lines = text.split(b"\n")

    def until(reading):
        return b"\n".join(lines[: run.origin.line_of(int(run.loss.row[reading]))]) + b"\n"

    if case["verdict"] == alone.verdict == "healthy":
        twice = scanned(folder, text, b"\n", text)
        is_apart = len(twice._run.restarts) == 1 or twice.loss.points == alone.loss.points
        yield "twice", twice.verdict != "failed" and is_apart
        cut = until(len(run.loss) // 2)
        if len(cut) < 0.9 * len(text):
            again = scanned(folder, cut, CRASH, text)
            readings = scanned(folder, cut).loss.points + alone.loss.points
            yield "crashed, then whole", again.verdict != "failed" and abs(again.loss.points - readings) <= 1
    onsets = [one.index for one in alone.findings if one.rule in ("nan", "divergence") and one.severity == "error"]
    if onsets and min(onsets) > LEAST_READINGS // 2 and len(until(2)) < len(until(min(onsets))):
        early = until(min(onsets) // 2).splitlines()[-1]
        for name, tail in (("quoted", b"Best: " + early + b"\n"), ("a short new try", until(2))):
            joined = scanned(folder, text, b"\n", tail)
            yield name, any(one.rule in ("nan", "divergence") and one.severity == "error" for one in joined.findings)


def main(corpus):
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for case in map(json.loads, (corpus / "cases.jsonl").read_text().splitlines()):
            path = corpus / case["path"]
            if case["set"] in ("real", "fresh") and path.suffix in (".log", ".out", ".txt") and case["loss"]:
                try:
                    for name, holds in checks(case, path.read_bytes(), Path(scratch)):
                        results[name].append(holds)
                        if not holds:
                            print(f"{name}: {case['path']}")
                except loss_doctor.LossDoctorError as error:
                    print(f"not read: {case['path']}: {str(error)[-80:]}")
    for name, held in results.items():
        print(f"{name}: {sum(held)} of {len(held)}")
    return any(sum(held) < FLOOR * len(held) for held in results.values())


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
