"""Train the runs of one variant, and write OUT/logs, OUT/cases.jsonl and OUT/scores.

    pip install torch==2.13.0 transformers trl peft lightning tensorboard scikit-learn datasets accelerate
    python tests/benchmarks/mistakes/train.py OUT --variant a

Both variants have been used in development. For an unseen figure, write another.
OUT/scores says how each model does on clean data, which shows the harm of its mistake.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import variant_a
import variant_b
from cases import case, kept_log

VARIANTS = {"a": variant_a.RUNS, "b": variant_b.RUNS}
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def named_runs(variant):
    """Number and seed the runs in a shuffled order, so that a name says nothing of the mistake."""
    rng, counts = random.Random(variant), Counter()
    for run in rng.sample(VARIANTS[variant], len(VARIANTS[variant])):
        counts[run.task] += 1
        yield f"{run.task}-{counts[run.task]:02}", replace(run, seed=rng.randrange(10_000))


def record(train, name, run, out):
    """Train in a scratch folder with the console redirected, and keep one log."""
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        with Path("train.log").open("w") as console:
            os.dup2(console.fileno(), 1)
            os.dup2(console.fileno(), 2)
        sys.stdout.reconfigure(line_buffering=True)
        scores = train(run)
        _, log = kept_log(run)
        shutil.rmtree(out / "logs" / name, ignore_errors=True)
        target = out / "logs" / name / log
        target.parent.mkdir(parents=True)
        shutil.move(log, target)
    (out / "scores" / f"{name}.json").write_text(json.dumps(scores) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--variant", choices=VARIANTS, required=True)
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="train only the ids that start so")
    options = parser.parse_args()
    out = options.out.resolve()
    (out / "scores").mkdir(parents=True, exist_ok=True)

    # The libraries read these settings as they load.
    os.environ.update(ENVIRONMENT)
    import classifier
    import finetune

    runs = dict(sorted(named_runs(options.variant)))
    for name, run in runs.items():
        if not name.startswith(tuple(options.only)):
            continue
        train = classifier.train if run.task == "classifier" else finetune.train
        if run.task != "classifier":
            finetune.pretrain(run.world, run.width, run.depth)  # cached here for every fork
        # A fork shares the imports, yet prints each once-only warning as a fresh process would.
        process = multiprocessing.get_context("fork").Process(target=record, args=(train, name, run, out))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"{name} crashed")
        print(name, flush=True)
    done = [case(name, run) for name, run in runs.items() if (out / "logs" / name).exists()]
    (out / "cases.jsonl").write_text("".join(json.dumps(line) + "\n" for line in done))


if __name__ == "__main__":
    main()
