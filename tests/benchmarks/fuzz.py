"""Fuzz the readers, rules and reports. Any input must give a diagnosis or a LossDoctorError.

    pip install atheris && python tests/benchmarks/fuzz.py NEW_FOLDER SEED_FOLDER -max_total_time=300 -max_len=4096

Inputs that start with "T" or "W" become the payloads of event and wandb records with sound checksums.
"""

import os
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent))
os.environ["LOSSDOCTOR_DEBUG"] = "1"

with atheris.instrument_imports(include=["loss_doctor"]):
    from helpers import event_record, wandb_file

    from loss_doctor.pipeline import scan_paths
    from loss_doctor.reports import REPORTS, Screen
    from loss_doctor.settings import Settings

SEPARATOR = b"\xfe\xfe"


def one_input(data):
    if data.startswith(b"T"):
        data = b"".join(map(event_record, data[1:].split(SEPARATOR)))
    elif data.startswith(b"W"):
        data = wandb_file(data[1:].split(SEPARATOR))
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        outcome = scan_paths([file.name], Settings())
    list(REPORTS.values())[len(data) % len(REPORTS)].render(outcome, Screen()).encode()


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
