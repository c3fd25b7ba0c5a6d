import numpy as np
from helpers import NAN, alarms, falling, finding, lines, traceback_of

from loss_doctor import check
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
    assert "Before it [grad-norm]: grad_norm burst at step 299" in " ".join(incident.remarks())


def test_many_spikes_are_all_listed_and_told_once():
    losses = falling(100_000)
    losses[300::199][:500] *= np.linspace(3, 9, 500)
    diagnosis = check(losses)
    assert len(alarms(diagnosis)) == 500
    (incident,) = (incident for incident in incidents_of(diagnosis) if incident.severity == "warning")
    assert incident.lead.size == max(one.size or 0 for one in diagnosis.findings)
    assert len(incident.remarks()) < 8


def saving(path):
    rows = lines([*falling(350), NAN]).splitlines(keepends=True)
    return "".join(row + f"Saved checkpoint to {path.format(n)}\n" * (n % 100 == 0) for n, row in enumerate(rows, 1))


def test_the_checkpoint_is_safely_before_the_onset(scan):
    assert finding(scan(saving("out/checkpoint-{}")), "nan").checkpoint == "out/checkpoint-200"


def test_a_checkpoint_that_was_overwritten_is_not_offered(scan):
    assert finding(scan(saving("out/last.pt")), "nan").checkpoint is None


def test_a_checkpoint_that_the_job_died_writing_is_not_offered(scan):
    text = lines(falling(100)) + "Saving checkpoint out/checkpoint-100\n" + lines(falling(100)[-50:], first=101)
    assert (
        finding(scan(text + "Saving checkpoint out/checkpoint-150\nKilled\n"), "crash").checkpoint
        == "out/checkpoint-100"
    )


def test_time_spent_after_the_onset(scan):
    rows = (f"10:{n:02}:00 step {n} loss {3 - n / 20 if n < 20 else NAN}\n" for n in range(51))
    assert finding(scan("".join(rows)), "nan").seconds_after == 1800
