"""Score lossdoctor on the sample of real logs in `labels.jsonl`, which docs/accuracy.md describes.

    python tests/benchmarks/unseen/score.py CLONES [--misses] [--keep FOLDER]

CLONES holds a git clone of each repository that the labels name, as `owner+name`. Each line of the labels has:

    repo, commit, files   where the log is: each file's `path` and `blob`, and `as`, its place in the run's folder
    path                  the file or folder to scan
    runs, loss            the number of runs, and the main loss's `first` and `last` value and count of `points`;
                          `alternatives` names series that would do as well
    verdict, second       two models' blind labels; where they differ, only the reading is scored
    also_fair             another verdict that counts as right
    events                what a rule must report, with `at`, the range of readings in which the onset lies
    tolerated             rules on which experts could differ, so that a warning from them is no false alarm
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scipy.stats import binomtest

Json = dict[str, Any]
LABELS = Path(__file__).with_name("labels.jsonl")
MEASURES = ("read", "caught", "not-cleared", "no-false-red", "quiet", "onset", "all-right")
VERDICTS = ("healthy", "warning", "failed")
# Any rule of a group may report an event of that group.
NEIGHBOURS = (
    {"divergence", "level-shift"},
    {"no-learning", "frozen", "bad-metric", "implausible-loss"},
    {"nan", "zero-loss"},
    {"hang", "never-started"},
)
UNDATED = ("crash", "never-started", "no-learning", "overfitting")
NEVER_LABELLED = ("memory-leak", "idle-gpu")


def lay_out(case: Json, clones: Path, folder: Path) -> Path:
    clone = clones / case["repo"].replace("/", "+")
    git_folder = next(head.parent for head in sorted(clone.glob("**/HEAD"), key=lambda path: len(path.parts)))
    for file in case["files"]:
        target = folder / case["id"] / file["as"]
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(subprocess.check_output(["git", "--git-dir", git_folder, "cat-file", "blob", file["blob"]]))
    return folder / case["id"] / case["path"]


def scan(path: Path) -> list[Json]:
    command = [sys.executable, "-m", "loss_doctor", "scan", path, "--format", "json"]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)["runs"]


def is_close(found: float | str, labelled: float | str) -> bool:
    ours, theirs = float(found), float(labelled)
    return math.isnan(theirs) if math.isnan(ours) else math.isclose(ours, theirs, rel_tol=1e-4, abs_tol=1e-9)


def was_read(case: Json, runs: list[Json]) -> bool:
    labelled = case["loss"]
    if len(runs) != case.get("runs", 1):
        return False
    if labelled is None:
        return True
    if (found := runs[0]["loss"]) is None:
        return False
    if labelled["points"] is None:
        return is_close(found["last"], labelled["last"])
    has_same_ends = all(is_close(found[end], labelled[end]) for end in ("first", "last"))
    has_same_count = abs(found["points"] - labelled["points"]) <= labelled["points"] // 100
    return has_same_count and (has_same_ends or found["name"] in labelled.get("alternatives", ()))


def reports(finding: Json, event: Json, readings: int) -> bool:
    kind, onset = event["kind"], event.get("at")
    is_of_its_kind = finding["rule"] == kind or any({kind, finding["rule"]} <= group for group in NEIGHBOURS)
    if not is_of_its_kind or (finding["severity"] == "info" and kind != "restart"):
        return False
    places = [place for place in ("step", "line") if event.get(place) is not None]
    if kind in UNDATED or not (onset or places) or any(finding[place] == event[place] for place in places):
        return True
    slack = 0 if kind == "nan" else max(2, readings // 200)
    slack = min(slack, 50) if kind == "spike" else slack
    return bool(onset) and finding["index"] is not None and onset[0] - slack <= finding["index"] <= onset[1] + slack


def checks(case: Json, runs: list[Json]) -> Iterator[tuple[str, bool]]:
    yield "read", was_read(case, runs)
    if case["second"] == case["verdict"]:
        passed = [("read", was_read(case, runs)), *verdict_checks(case, runs), *onset_checks(case, runs)]
        yield from passed[1:]
        yield "all-right", all(is_right for _, is_right in passed)


def verdict_checks(case: Json, runs: list[Json]) -> Iterator[tuple[str, bool]]:
    verdict = max((run["verdict"] for run in runs), key=VERDICTS.index, default=None)
    findings, fair = [finding for run in runs for finding in run["findings"]], case.get("also_fair")
    if case["verdict"] == "failed":
        is_in_doubt = any(finding["rule"] in ("inconclusive", "incomplete") for finding in findings)
        yield "caught", bool(runs) and verdict in ("failed", fair)
        yield "not-cleared", verdict != "healthy" or is_in_doubt or fair == "healthy"
    elif fair != "failed" and "divergence" not in case["tolerated"]:
        yield "no-false-red", bool(runs) and verdict != "failed"
    if case["verdict"] == "healthy":
        alarms = {finding["rule"] for finding in findings if finding["severity"] != "info"}
        yield "quiet", bool(runs) and alarms <= {*case["tolerated"], *NEVER_LABELLED}


def onset_checks(case: Json, runs: list[Json]) -> Iterator[tuple[str, bool]]:
    """A finding answers for one event only."""
    findings = [finding for run in runs for finding in run["findings"]]
    readings = (case["loss"] and case["loss"]["points"]) or 0
    for event in case["events"]:
        place = next((n for n, finding in enumerate(findings) if reports(finding, event, readings)), None)
        yield "onset", place is not None
        if place is not None:
            del findings[place]


def summary(name: str, results: list[bool]) -> str:
    low, high = binomtest(sum(results), len(results)).proportion_ci(method="wilson")
    share = sum(results) / len(results)
    return f"{name:<30}{sum(results):>4} of {len(results):<4}{share:7.1%}   95% interval {low:.0%} to {high:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones", type=Path)
    parser.add_argument("--misses", action="store_true", help="name each log that falls short")
    parser.add_argument("--keep", type=Path, help="lay the logs out here, and leave them")
    options = parser.parse_args()
    cases = [json.loads(line) for line in LABELS.read_text("utf-8").splitlines()]
    results: dict[str, list[bool]] = {measure: [] for measure in MEASURES}
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases:
            outcomes = list(checks(case, scan(lay_out(case, options.clones, options.keep or Path(scratch)))))
            for measure, is_right in outcomes:
                results[measure].append(is_right)
            missed = dict.fromkeys(measure for measure, is_right in outcomes if not is_right and measure != "all-right")
            if options.misses and missed:
                print(f"{case['id']} ({case['format']}): {', '.join(missed)}")
    results["labellers: same verdict"] = [case["verdict"] == case["second"] for case in cases]
    results["labellers: failed or not"] = [
        (case["verdict"] == "failed") == (case["second"] == "failed") for case in cases
    ]
    print("\n".join(summary(name, outcomes) for name, outcomes in results.items()))


if __name__ == "__main__":
    main()
