import numpy as np
import pytest
from helpers import falling, finding, lines, traceback_of

STEPS = np.arange(400)
NOISE = np.random.default_rng(0).normal(0, 1, 400)


def leaks(diagnosis):
    return [found.severity for found in diagnosis.findings if found.rule == "memory-leak"]


@pytest.mark.parametrize(
    "memory",
    [300 + STEPS, 300 + STEPS + 20 * NOISE, 300 + STEPS // 20 * 20, 300 + 2 * np.maximum(STEPS - 180, 0)],
    ids=["straight", "noisy", "each epoch", "begins later"],
)
def test_a_leak(scan, memory):
    diagnosis = scan(lines(falling(), mem=memory))
    assert (leaks(diagnosis), finding(diagnosis, "memory-leak").causes[0].name) == (["warning"], "memory-leak")


@pytest.mark.parametrize(
    "memory",
    [
        300 + 30 * NOISE,
        300 + 2 * np.minimum(STEPS, 250),
        300 + 100 * np.log1p(STEPS),
        300 + 100 * np.searchsorted([3, 90, 210, 370], STEPS),
        300 + 5 * (STEPS % 50),
        300 + STEPS / 100,
    ],
    ids=["flat", "levels off", "settles", "stairs", "sawtooth", "slight"],
)
def test_no_leak(scan, memory):
    assert leaks(scan(lines(falling(), mem=memory))) == []


def test_it_says_when_memory_runs_out(scan):
    leak = finding(scan(lines(falling(), mem_percent=20.1 + STEPS / 10)), "memory-leak")
    assert "100% in about 40" in leak.context[1]


def test_a_leak_that_will_never_fill_memory_is_a_note(scan):
    assert leaks(scan(lines(falling(), mem_percent=1 + STEPS / 1000))) == ["info"]


@pytest.mark.parametrize(("name", "growth", "blamed"), [("gpu_mem", 1, True), ("gpu_mem", 0, False), ("rss", 1, False)])
def test_a_crash_that_follows_growing_memory(scan, name, growth, blamed):
    error = traceback_of("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
    crash = finding(scan(lines(falling(), **{name: 300 + growth * STEPS}) + error), "crash")
    assert ("memory-leak" in [cause.name for cause in crash.causes]) == blamed


@pytest.mark.parametrize(
    ("uses", "idle"), [([12], True), ([0.12], True), ([95], False), ([0.9], False), ([0, 95], False)]
)
def test_idle_gpu(scan, uses, idle):
    diagnosis = scan(lines(falling(), **{f"gpu{n}_util": np.full(400, use) for n, use in enumerate(uses)}))
    assert (diagnosis.verdict, any(found.rule == "idle-gpu" for found in diagnosis.findings)) == ("healthy", idle)
