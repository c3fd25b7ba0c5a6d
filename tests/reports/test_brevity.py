"""A report says each thing once, and fits its screen."""

import numpy as np
from helpers import cli, event_file, falling, lines, traceback_of, write

from loss_doctor import Finding
from loss_doctor.reports.base import Incident
from loss_doctor.rules import SPIKE


def test_restarts_take_one_note(tmp_path):
    report = cli(
        "scan", write(tmp_path, "".join(lines(falling(30, seed=n)) for n in (1, 2, 3)) + lines(falling(100)))
    ).stdout
    assert report.count("The readings go back") == 1
    assert "Also [restart]: 2 more findings" in report


def test_a_long_caption_does_not_run_into_the_axis_labels(tmp_path):
    def attempt(epochs):
        return "".join(
            f"Epoch {n // 50 + 1} batch {n % 50 + 1}/50 loss {100 * 0.98**n:.5f}\n" for n in range(50 * epochs)
        )

    report = cli("scan", write(tmp_path, attempt(3) + attempt(8) + traceback_of("KeyError: 1"))).stdout
    assert " step, estimated across epochs, values on a log scale" in report
    assert "restart" in report.partition("error[crash]")[0]


def test_spikes_after_the_largest_are_only_placed(tmp_path):
    losses = falling(600)
    losses[[200, 300, 350, 400, 450, 500]] *= (9, 8, 20, 7, 6, 5)
    report = " ".join(cli("scan", write(tmp_path, lines(losses))).stdout.split())
    assert report.count("spiked") == 1
    assert "loss was also high at step 201, at step 301 and at step 401; --format json lists 2 more findings." in report


def test_like_trouble_in_other_folds_is_only_placed(tmp_path):
    turned = [4, 2, 1.2, 1, 1.1, 1.2, 1.4, 1.5, 1.7, 1.8, 1.9, 2]
    log = "".join(f"Fold {n}\n{lines(np.geomspace(3, 0.1, 12) + n / 99, val_loss=turned)}" for n in (1, 2, 3, 4))
    report = " ".join(cli("scan", write(tmp_path, log)).stdout.split())
    assert "Also [overfitting]: in lines 15-26 and in lines 28-39." in report


def test_symptoms_on_both_sides_of_the_lead_are_not_all_before_it():
    def spike(index):
        return Finding("spike", "warning", "", "loss", index, traits=SPIKE.traits, place=f"at step {index}")

    lead = Finding("divergence", "error", "", "loss", 50)
    assert Incident(lead, (spike(10),), ()).related() == ["Before it [spike]: loss was high at step 10."]
    assert Incident(lead, (spike(10), spike(90)), ()).related()[0].startswith("Also [spike]: ")


def test_a_plot_of_another_loss_than_the_main_one_names_it(tmp_path):
    term = [*falling(20), *[np.nan] * 20]
    report = cli("scan", write(tmp_path, lines(falling(40), aux_loss=term))).stdout
    assert "⠒⠒ aux_loss" in report


def test_an_axis_says_whose_steps_it_has(tmp_path):
    scalars = []
    for step, loss in enumerate(falling(200)):
        scalars += [("loss/value", step, loss), ("loss/policy", step, -loss)]
        scalars += [("reward/train", step // 20, float(step))] * (step % 20 == 19)
    assert (
        "reward by the loss's step" in cli("scan", write(tmp_path, event_file(scalars), "events.out.tfevents.1")).stdout
    )


def test_trouble_that_the_run_has_left_behind_is_only_named_beside_worse(tmp_path):
    first = falling(200, seed=1)
    first[100] *= 9
    log = f"Fold 1\n{lines(first)}Fold 2\n{lines(falling(200, seed=2))}"
    assert "Loss spiked from" in cli("scan", write(tmp_path, log)).stdout
    died = write(tmp_path, log + traceback_of("KeyError: 1"))
    report = cli("scan", died).stdout
    assert "Also found: warning[spike] (see --format markdown)." in report
    assert "spiked" not in report
    assert "Loss spiked from" in cli("scan", died, "--format", "markdown").stdout


def test_the_readings_of_a_bar_are_counted_roughly(tmp_path):
    draws = (
        f"{n}%|#| {n}/100 [00:{n // 2:02}<00:10, 2.0it/s, loss={loss:.3f}]\r" for n, loss in enumerate(falling(100), 1)
    )
    assert (
        "about 100 readings of loss" in cli("scan", write(tmp_path, "".join(draw * 2 for draw in draws) + "\n")).stdout
    )


def test_a_log_of_several_launches_is_summed_up_by_its_lines(tmp_path):
    report = cli("scan", write(tmp_path, lines(falling(60)) + lines(falling(50, seed=1)))).stdout
    assert "110 readings of loss, on lines 1-110" in " ".join(report.split())
