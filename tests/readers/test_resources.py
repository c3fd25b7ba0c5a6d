"""Memory and GPU use: their units, and wandb's system metrics."""

import json

import pytest
from helpers import falling, field, finding, values, wandb_file, wandb_row

from loss_doctor.model.series import Role

LOSSES = falling(40).tolist()
FORMATS = {
    "text": lambda cells: "".join(f"step {n} loss {LOSSES[n]:.4f} memory: {cell} lr 0.1\n" for n, cell in cells),
    "jsonl": lambda cells: "".join(
        json.dumps({"step": n, "loss": LOSSES[n], "memory": cell}) + "\n" for n, cell in cells
    ),
    "csv": lambda cells: "step,loss,memory\n" + "".join(f"{n},{LOSSES[n]},{cell}\n" for n, cell in cells),
    "wandb": lambda cells: wandb_file(wandb_row({"_step": n, "loss": LOSSES[n], "memory": cell}) for n, cell in cells),
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("spelling", ["{}/80GiB", "{}GiB/80.0GiB", "{} GiB / 81920 MiB"])
def test_an_amount_and_its_limit(scan, form, spelling):
    diagnosis = scan(FORMATS[form]((n, spelling.format(20.5 + n)) for n in range(40)))
    leak = finding(diagnosis, "memory-leak")
    assert "from 20.5 GiB to 59.5 GiB" in leak.message
    assert "80 GiB in about 21 more steps" in leak.context[1]


def test_a_percentage_beside_the_amount(scan):
    diagnosis = scan(FORMATS["text"]((n, f"{20 + n:.1f}GiB({(20 + n) / 0.8:.2f}%)") for n in range(40)))
    assert "in about 2" in finding(diagnosis, "memory-leak").context[1]


@pytest.mark.parametrize("form", FORMATS)
def test_a_change_of_unit(scan, form):
    (memory,) = scan(FORMATS[form](enumerate(["256MB", "512MB", "1.5GB", "2.0GB"])))._run.with_role(Role.MEMORY)
    assert (memory.value.tolist(), memory.value_unit) == ([0.25, 0.5, 1.5, 2], "GB")


@pytest.mark.parametrize(("name", "unit"), [("memory(GiB)", "GiB"), ("rss_mb", "MB"), ("mem (%)", "%"), ("mem", "")])
def test_a_unit_in_the_name(scan, name, unit):
    assert scan(f"step,loss,{name}\n1,3,5\n2,2,5\n")._run.first(Role.MEMORY).value_unit == unit


def stats(metrics):
    """Written by wandb's own classes."""
    from wandb.proto.wandb_internal_pb2 import Record

    record = Record()
    record.stats.timestamp.seconds = 1_700_000_000
    for key, value in metrics.items():
        record.stats.item.add(key=key, value_json=json.dumps(value))
    return record.SerializeToString()


def sampled(metrics):
    rows = ((stats(metrics(n)), wandb_row({"_step": n, "loss": loss})) for n, loss in enumerate(LOSSES))
    return wandb_file([*(record for pair in rows for record in pair), stats(metrics(0))])


def test_system_metrics(scan):
    diagnosis = scan(sampled(lambda n: {"gpu.0.gpu": 9, "gpu.0.memory": n, "gpu.0.memoryAllocated": 20 + n, "cpu": 1}))
    assert values(diagnosis) == LOSSES
    assert {series.name: (series.role, series.step.tolist()) for series in diagnosis._run.others} == {
        "system/gpu.0.gpu": (Role.GPU_USE, list(range(1, 40))),
        "system/gpu.0.memoryAllocated": (Role.MEMORY, list(range(1, 40))),
    }
    assert {found.rule for found in diagnosis.findings} >= {"memory-leak", "idle-gpu"}


def test_another_jobs_gpu_is_left_out(scan):
    diagnosis = scan(sampled(lambda n: {"gpu.0.gpu": 99, "gpu.1.gpu": 5, "gpu.process.1.gpu": 5}))
    assert finding(diagnosis, "idle-gpu").series == "system/gpu.process.1.gpu"


@pytest.mark.parametrize("value", [None, "busy", [1, 2], {}])
def test_samples_that_are_no_numbers(scan, value):
    assert scan(sampled(lambda n: {"gpu.0.gpu": value}))._run.others == ()


def test_an_item_without_a_key(scan):
    assert values(scan(wandb_file([field(7, field(3, field(16, "1"))), wandb_row({"loss": 3})]))) == [3]
