"""The sentence that says why a run has its status."""

import json
import re

import curves
import numpy as np
import pytest
from helpers import cli, falling, lines, write

from loss_doctor import check

GOOD = falling(200)


def test_it_names_the_fall_and_what_followed():
    losses = np.geomspace(10.4, 2.1, 100)
    diagnosis = check(losses, series={"val_loss": losses + 0.1})
    assert diagnosis.status == "healthy"
    assert diagnosis.summary == "Loss fell from 10.4 to 2.1 and was still falling; val_loss improved too."


def test_a_run_that_levelled_off_is_not_said_to_be_falling():
    losses = 1 + 4 * np.exp(-np.arange(400) / 10) + np.random.default_rng(0).normal(0, 0.002, 400)
    assert check(losses).summary.endswith("and had levelled off.")


def test_a_failure_is_summed_up_by_what_began_it():
    diagnosis = check([*GOOD, *GOOD[-1] * np.geomspace(2, 1e6, 20), *[np.nan] * 9])
    assert diagnosis.status == "failed"
    assert diagnosis.summary.startswith("Loss ") and "reading 201" in diagnosis.summary


def test_a_warning_is_named():
    losses = GOOD.copy()
    losses[100:103] *= 5
    assert check(losses).summary.endswith(", but with a warning of spike.")


def test_a_stated_fall_is_a_fall():
    stated = (re.match(r"Loss fell from (?:about )?(\S+) to (?:about )?([-+\de.]*\d)", check(curves.healthy(seed)).summary)
              for seed in range(600))  # fmt: skip
    falls = [(float(found[1]), float(found[2])) for found in stated if found]
    assert len(falls) > 400
    assert [(first, last) for first, last in falls if first <= last] == []


def test_an_unfinished_run_says_how_much_is_left(scan):
    frames = (
        f"\r{n // 10:3d}%|###| {n}/1000 [{n * 2 // 60:02d}:{n * 2 % 60:02d}<20:00, 2.00s/it, loss={loss:.4f}]"
        for n, loss in enumerate(np.geomspace(5, 2, 400), 1)
    )
    diagnosis = scan("".join(frames))
    assert diagnosis.status == "incomplete"
    assert diagnosis.summary.endswith(
        "was still falling; it is at step 400 of 1,000, with about 20 min left at its recent pace."
    )


@pytest.mark.parametrize(("losses", "status"), [(GOOD, "healthy"), (GOOD[:2], "inconclusive")])
@pytest.mark.parametrize("kind", ["terminal", "markdown", "html", "junit"])
def test_every_report_shows_it(tmp_path, losses, status, kind):
    log = write(tmp_path, lines(losses))
    (run,) = json.loads(cli("scan", log, "--format", "json").stdout)["runs"]
    assert run["status"] == status
    assert run["summary"][:30] in cli("scan", log, "--format", kind).stdout


def test_the_level_at_the_end_is_that_of_the_last_readings(scan):
    losses = np.concatenate((falling(1400, noise=0.2), np.full(9, 0.4), [0.7]))
    assert "to about 0.4" in scan(lines(losses)).summary
