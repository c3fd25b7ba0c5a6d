"""A run's status does not depend on how the run was logged."""

import json
import tempfile
from pathlib import Path

import curves
import pytest
from helpers import event_file, scan_one, write
from hypothesis import given, settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=12)
seeds = st.integers(0, 10**6)
pytestmark = pytest.mark.parametrize(("name", "status"), curves.STORIES.items())


def rows(series):
    logged = {}
    for name, (steps, values) in series.items():
        for step, value in zip(steps.tolist(), values.tolist(), strict=True):
            logged.setdefault(step, {})[name] = value
    return sorted(logged.items())


def as_csv(series, unit="step"):
    body = (",".join([str(step), *(str(row.get(name, "")) for name in series)]) for step, row in rows(series))
    return "\n".join([",".join([unit, *series]), *body]) + "\n"


def as_text(series, unit="step"):
    return "".join(
        f"{unit} {step} | {' | '.join(f'{name} {value:.6g}' for name, value in row.items())}\n"
        for step, row in rows(series)
    )


def as_json_lines(series):
    return "".join(json.dumps({"step": step, **row}) + "\n" for step, row in rows(series))


def as_events(series):
    return event_file((name, step, value) for step, row in rows(series) for name, value in row.items())


def status_of(content):
    with tempfile.TemporaryDirectory() as folder:
        return scan_one(write(Path(folder), content)).status


@seeded
@given(seed=seeds, written=st.sampled_from([as_csv, as_text, as_json_lines, as_events]))
def test_any_format(name, status, seed, written):
    assert status_of(written(curves.story(name, seed))) == status


@seeded
@given(seed=seeds, interval=st.sampled_from([2, 4, 5, 10]), as_means=st.booleans())
def test_any_logging_interval(name, status, seed, interval, as_means):
    series = curves.story(name, seed)
    steps, values = series["loss"]
    groups = values.reshape(-1, interval)
    series["loss"] = steps[interval - 1 :: interval], groups.mean(axis=1) if as_means else groups[:, -1]
    assert status_of(as_csv(series)) == status


@seeded
@given(seed=seeds, power=st.floats(-6, 6))
def test_any_scale(name, status, seed, power):
    series = curves.story(name, seed)
    scaled = {key: (steps, values * 10**power) for key, (steps, values) in series.items() if key.endswith("loss")}
    assert status_of(as_csv(series | scaled)) == status


@seeded
@given(seed=seeds, written=st.sampled_from([as_csv, as_text]))
def test_epochs_for_steps(name, status, seed, written):
    assert status_of(written(curves.story(name, seed), unit="epoch")) == status
