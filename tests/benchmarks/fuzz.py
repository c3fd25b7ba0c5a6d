"""Fuzz the readers, rules and reports. Any input must give a diagnosis or a LossDoctorError.

    pip install atheris && python tests/benchmarks/fuzz.py NEW_FOLDER SEED_FOLDER -max_total_time=300 -max_len=4096

Inputs that start with "T" or "W" become the payloads of event and wandb records with sound checksums.
"S" starts the settings of a sweep's runs, and "A" an address, which is parsed and masked but never opened.
"M" starts the files of an MLflow run, and "D" and "K" the cells of MLflow's and Trackio's databases.
"""

import contextlib
import json
import os
import sqlite3
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent))
os.environ["LOSSDOCTOR_DEBUG"] = "1"

with atheris.instrument_imports(include=["loss_doctor"]):
    from helpers import event_record, wandb_file

    from loss_doctor import sweep
    from loss_doctor.display.masking import masked
    from loss_doctor.errors import LossDoctorError
    from loss_doctor.pipeline import scan_paths
    from loss_doctor.reports import REPORTS, Screen
    from loss_doctor.settings import Settings
    from loss_doctor.sources.remote.addresses import parsed, shown

SEPARATOR = b"\xfe\xfe"
SETTINGS_FILES = ("config.json", "config.yaml", "config.toml", "args.txt", "train.log")
MLFLOW_FILES = ("metrics/loss", "meta.yaml", "metrics/val_loss", "params/lr", "tags/mlflow.runName")
DATABASES = {
    b"D": {
        "runs": {"run_uuid": "a", "name": "one", "status": "RUNNING", "lifecycle_stage": "active", "start_time": 1},
        "metrics": {"key": "loss", "value": 2.5, "timestamp": 1000, "run_uuid": "a", "step": 1, "is_nan": 0},
        "params": {"key": "lr", "value": "0.1", "run_uuid": "a"},
    },
    b"K": {
        "metrics": {
            "run_id": "a",
            "timestamp": "2024-05-01T10:00:00",
            "run_name": "one",
            "step": 1,
            "metrics": '{"loss": 2}',
        },
        "system_metrics": {"run_id": "a", "timestamp": "2024-05-01T10:00:00", "run_name": "one", "metrics": "{}"},
        "configs": {"run_id": "a", "run_name": "one", "config": "{}"},
    },
}


def as_cell(data):
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(data)
        if value is None or isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 64):
            return value
    return data.decode() if data.isascii() else data


def fill_database(path, tables, pieces):
    """Each piece adds a sound row in which it takes the place of one cell, which its first byte picks."""
    places = [(table, column) for table, row in tables.items() for column in row]
    changes = [(*places[piece[0] % len(places)], as_cell(piece[1:])) for piece in pieces if piece]
    with contextlib.closing(sqlite3.connect(path)) as database:
        for table, row in tables.items():
            database.execute(f"CREATE TABLE {table} ({', '.join(row)})")
            rows = [row, *({**row, column: cell} for changed, column, cell in changes if changed == table)]
            marks = ", ".join("?" * len(row))
            database.executemany(f"INSERT INTO {table} VALUES ({marks})", [tuple(one.values()) for one in rows])
        database.commit()


def stored(kind, pieces):
    with tempfile.TemporaryDirectory() as folder:
        if kind in DATABASES:
            fill_database(Path(folder, "store.db"), DATABASES[kind], pieces)
        else:
            for name, piece in zip(MLFLOW_FILES, pieces, strict=False):
                (file := Path(folder, "mlruns", "0", "a" * 32, name)).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(piece)
        return scan_paths([folder], Settings(), hyperparameters=True)


def compared(data):
    """The first run of each two goes NaN."""
    name = SETTINGS_FILES[len(data) % len(SETTINGS_FILES)]
    with tempfile.TemporaryDirectory() as folder:
        for number, settings in enumerate(data.split(SEPARATOR)[:6]):
            (run := Path(folder, f"run{number}")).mkdir()
            (run / name).write_bytes(settings)
            with (run / "train.log").open("a") as log:
                log.write(f"\nstep 1 loss 2.5\nstep 2 loss {1.5 if number % 2 else 'nan'}\n")
        return sweep.compare(scan_paths([folder], Settings(), hyperparameters=True))


def scanned(data):
    if data.startswith(b"T"):
        data = b"".join(map(event_record, data[1:].split(SEPARATOR)))
    elif data.startswith(b"W"):
        data = wandb_file(data[1:].split(SEPARATOR))
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        return scan_paths([file.name], Settings())


def one_input(data):
    if data.startswith(b"A"):
        address = data[1:].decode(errors="surrogateescape")
        masked(shown(address)).encode()
        with contextlib.suppress(LossDoctorError):
            parsed(address)
        return
    if data[:1] in (b"M", *DATABASES):
        outcome = stored(data[:1], data[1:].split(SEPARATOR))
    else:
        outcome = compared(data[1:]) if data.startswith(b"S") else scanned(data)
    list(REPORTS.values())[len(data) % len(REPORTS)].render(outcome, Screen()).encode()


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
