from pathlib import Path

import numpy as np
import pytest
from helpers import NAN, alarms, falling, finding, lines, traceback_of

from loss_doctor import check
from loss_doctor.model.checkpoints import path_in
from loss_doctor.model.log import Event, EventKind
from loss_doctor.reports.base import incidents_of


def test_a_burst_a_blow_up_nan_and_a_crash_are_one_story(scan):
    losses, norms = falling(), 1 + falling(seed=1) / 50
    norms[298:] *= 1000
    losses[300:] *= 80
    losses[330:] = norms[330:] = NAN
    diagnosis = scan(lines(losses, grad_norm=norms) + traceback_of("RuntimeError: bad"))
    assert alarms(diagnosis) == [("divergence", "error", 300)]
    (incident,) = incidents_of(diagnosis)
    assert {symptom.rule for symptom in incident.symptoms} == {"grad-norm", "nan", "crash"}
    assert "From before it [grad-norm]: grad_norm burst from 1.02 at step 298 to 1021" in " ".join(incident.remarks())


def test_many_spikes_are_all_listed_and_told_once():
    losses = falling(100_000)
    losses[300::199][:500] *= np.linspace(3, 9, 500)
    diagnosis = check(losses)
    assert len(alarms(diagnosis)) == 500
    (incident,) = (incident for incident in incidents_of(diagnosis) if incident.severity == "warning")
    assert incident.lead.size == max(found.size or 0 for found in diagnosis.findings)
    assert len(incident.remarks()) < 8


def saving(path):
    rows = lines([*falling(350), NAN]).splitlines(keepends=True)
    return "".join(row if n % 100 else f"{row}Saved checkpoint to {path.format(n)}\n" for n, row in enumerate(rows, 1))


def test_the_checkpoint_is_safely_before_the_onset(scan):
    assert finding(scan(saving("out/checkpoint-{}")), "nan").checkpoint == "out/checkpoint-200"


def test_a_checkpoint_that_was_overwritten_is_not_offered(scan):
    nan = finding(scan(saving("out/last.pt") + "Saved checkpoint to out/last.pt\n"), "nan")
    assert (nan.checkpoint, nan.lost_checkpoint, nan.unsafe_checkpoints) == (None, "out/last.pt", ("out/last.pt",))


def saving_through_nan(after_each_save=""):
    rows = lines([*falling(280), *[NAN] * 120]).splitlines(keepends=True)
    save = (
        "Saving model checkpoint to out/checkpoint-{0}\nModel weights saved in out/checkpoint-{0}/model.safetensors\n"
    )
    return "".join(
        row if n % 100 else row + (save + after_each_save).format(n, n - 100) for n, row in enumerate(rows, 1)
    )


def test_checkpoints_from_the_onset_on_are_unsafe(scan):
    nan = finding(scan(saving_through_nan()), "nan")
    assert (nan.checkpoint, nan.unsafe_checkpoints) == (
        "out/checkpoint-200",
        ("out/checkpoint-300", "out/checkpoint-400"),
    )


@pytest.mark.parametrize("is_logged", [True, False])
def test_it_is_said_when_no_safe_checkpoint_is_left(scan, tmp_path, is_logged):
    if not is_logged:
        (tmp_path / "checkpoint-400").mkdir()
    deletion = "Deleting older checkpoint [out/checkpoint-{1}] due to a limit\n" if is_logged else ""
    diagnosis = scan(saving_through_nan(deletion))
    nan = finding(diagnosis, "nan")
    assert (nan.checkpoint, nan.lost_checkpoint) == (None, "out/checkpoint-200")
    assert [Path(path).name for path in nan.unsafe_checkpoints] == ["checkpoint-400"]
    assert incidents_of(diagnosis)[0].checkpoint_advice().startswith("out/checkpoint-200 was saved in time, but later")


@pytest.mark.parametrize(("saved_at", "expected"), [(270, "out/checkpoint-270"), (280, None)])
def test_one_shortly_before_the_onset_will_do_if_a_good_reading_followed_it(scan, saved_at, expected):
    rows = lines([*falling(280), *[NAN] * 20]).splitlines(keepends=True)
    rows.insert(saved_at, f"Saved checkpoint to out/checkpoint-{saved_at}\n")
    nan = finding(scan("".join(rows)), "nan")
    assert (nan.checkpoint, "only shortly before" in " ".join(nan.context)) == (expected, bool(expected))


def test_a_checkpoint_that_the_job_died_writing_is_not_offered(scan):
    text = lines(falling(100)) + "Saving checkpoint out/checkpoint-100\n" + lines(falling(100)[-50:], first=101)
    assert (
        finding(scan(text + "Saving checkpoint out/checkpoint-150\nKilled\n"), "crash").checkpoint
        == "out/checkpoint-100"
    )


def test_time_spent_after_the_onset(scan):
    rows = (f"10:{n:02}:00 step {n} loss {3 - n / 20 if n < 20 else NAN}\n" for n in range(51))
    assert finding(scan("".join(rows)), "nan").seconds_after == 1800


@pytest.mark.parametrize(
    "line",
    [
        " 50%|#####| 100/200 [14:09<14:09,  8.49s/it]Saving model checkpoint to out/checkpoint-100",
        "2026/01/05 Model weights saved in out/checkpoint-100/model.safetensors",
    ],
)
def test_a_checkpoint_is_named_by_its_folder_whatever_else_is_on_the_line(line):
    assert path_in(Event(EventKind.CHECKPOINT, line, 0)) == "out/checkpoint-100"


def test_many_suspect_checkpoints_are_named_by_the_first_and_the_last(scan):
    losses = np.where(np.arange(800) < 250, falling(800), np.nan)
    log = "".join(
        lines(losses[step : step + 100], first=step + 1) + f"Saving model checkpoint to out/checkpoint-{step + 100}\n"
        for step in range(0, 800, 100)
    )
    assert (
        incidents_of(scan(log))[0]
        .checkpoint_advice()
        .endswith("-300, out/checkpoint-800 and all that were saved between.")
    )


@pytest.mark.parametrize(
    ("paths", "kept"),
    [
        ("a/adapters.safetensors and a/0000100_adapters.safetensors.", "a/0000100_adapters.safetensors"),
        ("a/model.pt and a/optimizer_100.pt", "a/model.pt"),
    ],
)
def test_of_two_names_for_a_save_the_numbered_one_lasts(paths, kept):
    assert path_in(Event(EventKind.CHECKPOINT, f"Iter 100: Saved adapter weights to {paths}", 0)) == kept
