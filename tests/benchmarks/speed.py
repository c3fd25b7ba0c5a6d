"""Time whole scans beside programs that only load the same data.

    PYTHONPATH=tests python tests/benchmarks/speed.py [--scale N] [NAME ...]

Each time is the best of three. The wandb row needs the wandb package. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = [str(Path(sys.executable).with_name("lossdoctor"))]
LLAMA = "train_opt_callback: iter={step:6} sample={step}/27520 sched={rate:.6f} loss={loss:.6f} dt=00:00:03 eta=01:02:03 |->\n"
BAR = "\r 42%|████▏     | {step}/9999999 [10:00<20:00,  2.01it/s]"
TRAINER = (
    BAR * 2 + "\r     \r" + BAR + "{{'loss': {loss:.4f}, 'grad_norm': {norm}, 'learning_rate': {rate}, 'epoch': 0.5}}\n"
)
CSV = "{step},{loss},{norm},{rate}\n"
READINGS_A_SPIKE = 1000
REGEX_LOOP = """
import re, sys
search = re.compile({!r}).search
with open(sys.argv[1], encoding="utf-8", newline="\\n") as lines:
    found = [(float(match[1]), float(match[2])) for line in lines if (match := search(line))]
"""
WANDB_CLASSES = """
import json, sys
from wandb.proto.wandb_internal_pb2 import Record
from loss_doctor.readers.leveldb import BlockReader
records = BlockReader().feed(open(sys.argv[1], "rb").read())
found = [[json.loads(item.value_json) for item in Record.FromString(record).history.item] for record in records]
"""
READ_NDJSON = "import sys, polars; polars.read_ndjson(sys.argv[1])"
SYLLABLES, WORDS_A_SAMPLE, LAYERS = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"], 10, 1000
# Name: readings, and the program to compare with.
JOBS = {
    "startup": (200, "import typer, rich.console, numpy"),
    "tensorboard": (200_000, "import sys, tbparse; tbparse.SummaryReader(sys.argv[1]).scalars"),
    "wandb": (200_000, WANDB_CLASSES),
    "llama": (2_000_000, REGEX_LOOP.format(r"iter=\s*(\d+).*? loss=(\S+)")),
    "trainer": (1_000_000, REGEX_LOOP.format(r"'loss': ([^,]+), 'grad_norm': ([^,]+)")),
    "csv": (1_000_000, "import sys, polars; polars.read_csv(sys.argv[1])"),
    "spiky": (1_000_000, "import sys, polars; polars.read_csv(sys.argv[1])"),
    "jsonl": (1_000_000, READ_NDJSON),
    "busy": (500_000, REGEX_LOOP.format(r"step=(\d+) loss=(\S+)")),
    "wide": (5000, READ_NDJSON),
}


def busy_lines(rows, rng):
    """No two lines are alike: each reading carries an id, and generated text follows it."""
    words = ["".join(rng.choice(SYLLABLES, 3)) for _ in range(10_000)]
    for step, loss, _, rate in rows:
        stamp = time.strftime("[%Y-%m-%d %H:%M:%S]", time.gmtime(1.7e9 + step))
        yield f"{stamp} step={step} loss={loss:.5f} lr={rate:.3e} shard={rng.bytes(8).hex()}\n"
        yield f"{stamp} generated: {' '.join(words[n] for n in rng.integers(len(words), size=WORDS_A_SAMPLE))}\n"


def wide_lines(rows, rng):
    """A number for each layer, of which some have an exponent."""
    for step, loss, _, _ in rows:
        sizes = rng.lognormal(-9, 0.5, LAYERS).round(8).tolist()
        yield json.dumps({"step": step, "loss": loss} | {f"update/block{n}": x for n, x in enumerate(sizes)}) + "\n"


def generate(name, path, count):
    import numpy as np
    from helpers import event_file, wandb_file, wandb_row

    step, rng = np.arange(1, count + 1), np.random.default_rng(0)
    columns = step, 2 + 8 * step**-0.4 + rng.normal(0, 0.03, count), rng.lognormal(0, 0.2, count), 1e-4 / step**0.5
    if name == "spiky":  # work that is done over the whole curve for each finding shows only here
        columns[1][rng.choice(count, count // READINGS_A_SPIKE, replace=False)] *= 20
    rows = zip(*(column.tolist() for column in columns), strict=True)
    if name == "tensorboard":
        tags = ("loss", "grad_norm", "lr", "tokens", "memory")
        path.write_bytes(
            event_file(
                (tag, row[0], value) for row in rows for tag, value in zip(tags, [*row[1:], 1.0, 2.0], strict=True)
            )
        )
    elif name == "wandb":
        keys = ("_step", "loss", "grad_norm", "lr", "_runtime", "_timestamp")
        path.write_bytes(
            wandb_file(wandb_row(dict(zip(keys, [*row, row[0] / 2, 1.7e9 + row[0] / 2], strict=True))) for row in rows)
        )
    elif name in ("busy", "wide"):
        with path.open("w", encoding="utf-8") as file:
            file.writelines((busy_lines if name == "busy" else wide_lines)(rows, rng))
    else:
        jsonl = '{{"step": {step}, "loss": {loss}, "grad_norm": {norm}, "lr": {rate}}}\n'
        template = {"trainer": TRAINER, "csv": CSV, "spiky": CSV, "jsonl": jsonl}.get(name, LLAMA)
        with path.open("w", encoding="utf-8", newline="") as file:
            file.write("step,loss,grad_norm,lr\n" * (template == CSV))
            file.writelines(
                template.format(step=step, loss=loss, norm=norm, rate=rate) for step, loss, norm, rate in rows
            )


def generate_apart(name, path, count):
    """In another process, since a child's peak memory starts from its parent's."""
    subprocess.run([sys.executable, __file__, "--generate", name, str(path), str(count)], check=True)


def timed(command):
    """Seconds, peak MB and output."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[:2]} failed")
    return time.perf_counter() - start, usage.ru_maxrss // 1024, output


def compare(name, path, scale):
    count, baseline = JOBS[name]
    generate_apart(name, path, count * scale)
    seconds, peak, output = min(timed([*COMMAND, "scan", str(path), "--format", "json"]) for _ in range(3))
    (run,) = json.loads(output)["runs"]
    assert (run["verdict"], run["loss"]["points"]) == ("warning" if name == "spiky" else "healthy", count * scale)
    base = min(timed([sys.executable, "-c", baseline, str(path)]) for _ in range(3))[0] if scale == 1 else float("nan")
    print(
        f"{name}: {path.stat().st_size / 1e6:.0f} MB in {seconds:.2f} s, {seconds / base:.2f} of the baseline, peak {peak} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(JOBS))
    parser.add_argument("--scale", type=int, default=1, help="multiply the sizes, and time the scan alone")
    parser.add_argument("--generate", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.generate:
        generate(arguments.generate[0], Path(arguments.generate[1]), int(arguments.generate[2]))
        sys.exit()
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    for job in arguments.names:
        with tempfile.TemporaryDirectory() as scratch:
            target = Path(scratch, "events.out.tfevents.1" if job == "tensorboard" else "run")
            compare(job, target, arguments.scale)
