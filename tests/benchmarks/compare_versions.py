"""Scans a folder of unlabelled logs with an older revision and with this checkout, and lists what changed.

    python tests/benchmarks/compare_versions.py REVISION FOLDER [--cache DIR] [--examples N]

Each file or folder directly inside FOLDER is one input. Changes are grouped by kind, the commonest first. They
need a reader: the script cannot know which version is right.
"""

import argparse
import io
import json
import random
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BATCH = 200  # inputs for one process, which shares them among the cores


def scanned(checkout, inputs):
    """For each input, its runs and the reasons for which any part of it was refused."""
    results = {str(path): {"runs": [], "errors": []} for path in inputs}
    for start in range(0, len(inputs), BATCH):
        command = [sys.executable, "-m", "loss_doctor", "scan", "--format=json", *inputs[start : start + BATCH]]
        report = json.loads(subprocess.run(command, cwd=checkout, capture_output=True, check=False).stdout)
        for kind in ("runs", "errors"):
            for entry in report[kind]:
                results[entry["input"]][kind].append(entry)
    return results


def scanned_at(revision, inputs, cache):
    commit = subprocess.check_output(["git", "rev-parse", revision], cwd=ROOT, text=True).strip()
    stored = cache / f"{commit}.json" if cache else None
    if stored and stored.exists() and set(results := json.loads(stored.read_text())) >= set(map(str, inputs)):
        return results
    with tempfile.TemporaryDirectory() as checkout:
        archive = subprocess.check_output(["git", "archive", commit, "loss_doctor"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(checkout, filter="data")
        results = scanned(checkout, inputs)
    if stored:
        stored.write_text(json.dumps(results))
    return results


def status(result):
    order = ("failed", "warning", "incomplete", "inconclusive", "healthy")
    return min((run["status"] for run in result["runs"]), key=order.index, default="refused")


def readings(result):
    return [run["loss"] and (run["loss"]["name"], run["loss"]["points"]) for run in result["runs"]]


def steps(result):
    return [run["loss"] and (run["loss"]["first_step"], run["loss"]["last_step"]) for run in result["runs"]]


def kind_of_change(old, new):
    if status(old) != status(new):
        return f"{status(old)} -> {status(new)}"
    if len(old["runs"]) != len(new["runs"]):
        return "fewer runs" if len(new["runs"]) < len(old["runs"]) else "more runs"
    if readings(old) != readings(new):
        return "other readings"
    return "other steps" if steps(old) != steps(new) else None


def gist(result):
    summaries = [run["summary"] for run in result["runs"]] + [error["message"] for error in result["errors"]]
    return f"{readings(result)[:3]} {steps(result)[:3]} {' | '.join(summaries[:3])[:240]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("revision")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the revision's results, and the latest ones")
    parser.add_argument("--examples", type=int, default=5, help="how many of each kind to show, drawn at random")
    arguments = parser.parse_args()
    inputs = sorted(arguments.folder.resolve().iterdir())
    old, new = scanned_at(arguments.revision, inputs, arguments.cache), scanned(ROOT, inputs)
    if arguments.cache:
        (arguments.cache / "latest.json").write_text(json.dumps(new))
    changes = defaultdict(list)
    for name in new:
        if kind := kind_of_change(old[name], new[name]):
            changes[kind].append(name)
    for title, results in (("before", old), ("after", new)):
        print(f"{title}: {dict(Counter(status(results[name]) for name in new).most_common())}")
    for kind, names in sorted(changes.items(), key=lambda pair: -len(pair[1])):
        print(f"\n{kind}: {len(names)} of {len(inputs)}")
        for name in sorted(random.Random(0).sample(names, min(len(names), arguments.examples))):
            print(f"  {Path(name).name}\n    - {gist(old[name])}\n    + {gist(new[name])}")


if __name__ == "__main__":
    main()
