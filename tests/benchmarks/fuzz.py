"""Fuzz the readers, rules and reports. Any input must give a diagnosis or a LossDoctorError.

    pip install atheris && python tests/benchmarks/fuzz.py NEW_FOLDER SEED_FOLDER -max_total_time=300 -max_len=4096

Inputs that start with "T" or "W" become the payloads of event and wandb records with sound checksums.
"S" starts the settings of a sweep's runs, and "A" an address, which is parsed and masked but never opened.
"""

import contextlib
import os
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


def compared(data):
    """The first run of each two goes NaN."""
    name = SETTINGS_FILES[len(data) % len(SETTINGS_FILES)]
    with tempfile.TemporaryDirectory() as folder:
        for number, settings in enumerate(data.split(SEPARATOR)[:6]):
            (run := Path(folder, f"run{number}")).mkdir()
            (run / name).write_bytes(settings)
            with (run / "train.log").open("a") as log:
                log.write(f"\nstep 1 loss 2.5\nstep 2 loss {1.5 if number % 2 else 'nan'}\n")
        return sweep.compare(scan_paths([folder], Settings(), by_reward=True, hyperparameters=True))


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
    outcome = compared(data[1:]) if data.startswith(b"S") else scanned(data)
    list(REPORTS.values())[len(data) % len(REPORTS)].render(outcome, Screen()).encode()


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
