"""Train pairs of tiny runs with Hugging Face Trainer, and write their logs and OUT/pairs.jsonl.

    pip install torch==2.13.0 transformers==5.27.1 accelerate tensorboard scikit-learn
    python tests/benchmarks/pairs/train.py OUT --task text

`text` keeps each run's console output, and `images` its TensorBoard events. run00 is the reference, run01 to run03 are
its other seeds, and run04 is the reference for the runs at a high rate. A grade follows from what the run changed,
except that a change which moves no logged digit is `identical`. `first_step` is the first step at which any does.
"""

import argparse
import ast
import json
import multiprocessing
import os
import re
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from changes import CHECKPOINT_STEP, list_changes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training import TASKS, train

# Trainer's names and ours. Where several differ at one step, the earliest here is reported.
SERIES = {
    "loss": "loss",
    "grad_norm": "grad_norm",
    "learning_rate": "lr",
    "eval_loss": "eval_loss",
    "eval_accuracy": "eval_accuracy",
}


def train_into(path, task, change, scratch):
    """Train in a child process, and send to `path` what the task keeps."""
    # Relative checkpoint paths keep the temporary folder's name out of the logs.
    os.chdir(scratch)
    os.environ["TENSORBOARD_LOGGING_DIR"] = str(path)
    log = path if path.suffix else Path(os.devnull)
    with log.open("w", buffering=1) as console, redirect_stdout(console), redirect_stderr(console):
        train(task, change, path.stem)


def read_console(path, change):
    """The printed values by step and name. The lines hold no step, so they are counted."""
    step = CHECKPOINT_STEP if "resume_from_checkpoint" in change.arguments else 0
    values = {}
    for line in re.findall(r"\{'(?:eval_)?loss'.*?\}", path.read_text()):
        record = ast.literal_eval(line)
        step += "loss" in record
        values |= {(step, name): value for name, value in record.items()}
    return values


def read_events(path):
    """The stored values by step and name."""
    events = EventAccumulator(str(path)).Reload()
    return {
        (event.step, tag.removeprefix("train/").replace("/", "_")): event.value
        for tag in events.Tags()["scalars"]
        for event in events.Scalars(tag)
    }


def first_difference(reference, run):
    """The first step and series at which the logs differ. Timings and the closing summary do not count."""
    for step in sorted({step for step, _ in run}):
        for name, series in SERIES.items():
            if run.get((step, name)) != reference.get((step, name)):
                return step, series
    return None, None


def describe(task, change, reference, run):
    """The expected result for one pair."""
    step, series = first_difference(reference, run)
    if step and change.grade == "identical":
        sys.exit(f"A run that should be identical is not: {series} differs at step {step}. {change.note}")
    settings = [*change.arguments, *(logged for option, logged in task.logged_names if option in change.code)]
    hidden = not step and change.grade != "identical"
    return {
        "grade": "identical" if hidden else change.grade,
        "same_batches": change.same_batches,
        "first_step": step,
        "first_series": series,
        "setting": settings[0] if settings else None,
        "note": change.note + (" No logged digit moves." if hidden else ""),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--task", choices=TASKS, required=True)
    options = parser.parse_args()
    out, task, suffix = options.out.resolve(), TASKS[options.task], ".log" if options.task == "text" else ""
    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()):
        parser.error(f"{out} is not empty, and new events would mix with old ones")

    references, pairs = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        for number, change in enumerate(list_changes(task.batch_size, task.learning_rate)):
            path = out / f"run{number:02}{suffix}"
            # A fork imports nothing again, and accelerate's global state does not reach the next run.
            child = multiprocessing.get_context("fork").Process(target=train_into, args=(path, task, change, scratch))
            child.start()
            child.join()
            if child.exitcode:
                sys.exit(f"{path} failed. {change.note}")
            values = read_console(path, change) if suffix else read_events(path)
            # The first run at each rate is the reference for that rate.
            name, reference = references.setdefault(change.high_rate, (path.name, values))
            if change.grade:
                pairs.append({"reference": name, "run": path.name, **describe(task, change, reference, values)})
    (out / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))


if __name__ == "__main__":
    main()
