"""Lines that look like readings, headers or counters, and are something else."""

import json

import numpy as np
import pytest
from helpers import alarms, falling, lines, steps, traceback_of, values

from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role

GOOD = falling(60).round(4).tolist()
NUMBERED = list(enumerate(GOOD, start=1))


def evaluations(diagnosis):
    return run_of(diagnosis).first(Role.EVAL_LOSS).value.tolist()


@pytest.mark.parametrize("first", ["Namespace(epochs, loss, lr)", "['epoch', 'loss', 'lr']"])
def test_a_printed_list_is_no_header(scan, first):
    assert values(scan(f"{first}\n" + "".join(f"{n}, loss: {loss}, 0.1\n" for n, loss in NUMBERED))) == GOOD


@pytest.mark.parametrize(
    ("prefix", "name"),
    [("2024-05-01 10:00:00,123 - my.trainer - INFO - ", "train_loss"), ("", "Loss (sum / all tokens)")],
)
def test_a_header_with_many_words(scan, prefix, name):
    rows = [f"epoch   {name}   lr", *(f"{n}   {loss}   0.01" for n, loss in NUMBERED)]
    diagnosis = scan("".join(f"{prefix}{row}\n" for row in rows))
    assert (values(diagnosis), steps(diagnosis)[-1], diagnosis.notices) == (GOOD, 60, ())


@pytest.mark.parametrize("line", ["Loss epoch {} | train {} | test {}\n", "Epoch {}:\nLOSS train {} valid {}\n"])
def test_a_loss_that_is_named_once_for_two_splits(scan, line):
    diagnosis = scan("".join(line.format(n, loss, loss + 1) for n, loss in NUMBERED))
    assert (values(diagnosis), evaluations(diagnosis)) == (GOOD, pytest.approx(np.add(GOOD, 1)))


def test_code_in_a_printed_diff(scan):
    assert values(scan("+        loss = 0.0\n-        loss = 1.0\n" + "".join(f"loss = {x}\n" for x in GOOD))) == GOOD


def test_a_duration_that_is_named_like_a_counter(scan):
    diagnosis = scan("".join(f"Time for these steps: {21.04 + n % 7 / 10:.2f}\nloss: {loss}\n" for n, loss in NUMBERED))
    assert (values(diagnosis), run_of(diagnosis).loss.step, diagnosis.findings) == (GOOD, None, ())


def test_draws_of_a_bar_that_lost_their_carriage_returns_get_a_notice(scan):
    draws = [f"{n}%|██  | {n}/100 [00:01<00:09, 9.00it/s, loss={loss}]" for n, loss in NUMBERED]
    text = "".join(first + second + "\n" for first, second in zip(draws[::2], draws[1::2], strict=True))
    assert any("several draws" in notice for notice in scan(text).notices)


def test_an_evaluation_below_its_heading_and_its_bar(scan):
    evaluation = "Evaluating\n100%|████| 8/8 [00:01<00:00, 9.00it/s]\nstep {} | loss 9.5\n"
    text = "".join(lines(GOOD[n : n + 20], first=n + 1) + evaluation.format(n + 20) for n in (0, 20, 40))
    assert (values(scan(text)), evaluations(scan(text))) == (GOOD, [9.5] * 3)


def test_a_loop_between_the_summaries_of_training_and_validation(scan):
    text = "".join(
        lines(GOOD[n : n + 15])
        + f"Training loss: {GOOD[n]}\n"
        + lines(9 + falling(15, seed=n))
        + f"Validation loss: {GOOD[n] + 0.5}\n"
        for n in range(0, 60, 15)
    )
    assert (values(scan(text)), alarms(scan(text))) == (GOOD, [])


def test_keras_evaluates_with_the_bar_that_it_trains_with(scan):
    bar = "{0}/{0} [==============================] - 2s 4ms/step - loss: {1}\n"
    diagnosis = scan("".join(f"Epoch {n}/60\n" + bar.format(500, loss) for n, loss in NUMBERED) + bar.format(800, 9.5))
    assert (values(diagnosis), evaluations(diagnosis)) == (GOOD, [9.5])


def test_accumulated_batches_that_print_their_steps_loss_again(scan):
    rows = [(n, loss) for n, loss in NUMBERED for _ in range(4)]
    text = "".join(f"2024-05-01 {k // 60:02}:{k % 60:02}:00 step {n} loss {loss}\n" for k, (n, loss) in enumerate(rows))
    assert values(scan(text)) == GOOD


def test_an_optimizer_that_counts_its_steps_and_one_that_does_not(scan):
    text = "".join(f"iter {n}, loss: {loss}\n" for n, loss in NUMBERED[:4]) + "".join(f"loss: {x}\n" for x in GOOD[4:])
    assert values(scan(text)) == GOOD


def test_lists_side_by_side_are_not_unused_readings(scan):
    document = {"main": [{"loss": loss} for loss in GOOD], "aux": [{"aux_loss": loss} for loss in GOOD]}
    assert scan(json.dumps(document), "history.json").notices == ()


def test_a_fresh_start_overtakes_all_before_it_whatever_its_interval(scan):
    diagnosis = scan(lines(GOOD[:30]) + "".join(f"step {10 * n} loss {loss}\n" for n, loss in NUMBERED))
    assert run_of(diagnosis).surviving.tolist() == [False] * 30 + [True] * 60


def test_a_second_model_after_a_finished_one(scan):
    first, second = ("".join(f"loss: {loss:.4f}\n" for loss in part) for part in (falling(60), 9 + falling(60)))
    assert alarms(scan(first + "Training complete\n" + second)) == []


def test_right_answers_and_times_are_not_steps(scan):
    line = " [====>....]  Step: {0}s{1}ms | Loss: {2} | Acc: 36.000% ({3}/{4})" + "\b" * 20 + " {5}/20 \r"
    rows = [line.format(1 + n % 3, 7 * n, loss, 36 * n, 100 * n, (n - 1) % 20 + 1) for n, loss in NUMBERED]
    diagnosis = scan("".join(f"\nEpoch: {n // 20}\n" + "".join(rows[n : n + 20]) for n in (0, 20, 40)))
    assert (values(diagnosis), steps(diagnosis)) == (GOOD, [*range(1, 21)] * 3)


def test_a_shorter_loop_whose_counter_follows_each_line(scan):
    def loop(losses):
        return "".join(f"Loss: {loss}\b\b {n}/{len(losses)} \r" for n, loss in enumerate(losses, start=1))

    diagnosis = scan(
        "".join(
            f"\nEpoch: {n}\n" + loop(GOOD[n : n + 20]) + loop([9.1 - n / 9, 9.3 - n / 9, 9.2 - n / 9])
            for n in (0, 20, 40)
        )
    )
    assert (values(diagnosis), alarms(diagnosis)) == (GOOD, [])


def test_records_that_two_handlers_print_keep_their_steps(scan):
    diagnosis = scan("".join(f"Step {n}00 per-step time 0.2s\n" * 2 + f"{{'loss': {x}}}\n" * 2 for n, x in NUMBERED))
    assert (values(diagnosis), steps(diagnosis)[-1]) == (GOOD, 6000)


@pytest.mark.parametrize(("lengths", "status"), [((100, 100, 100, 100), "inconclusive"), ((300, 100), "warning")])
def test_repetitions_on_one_count_of_steps_are_no_spikes(scan, lengths, status):
    losses = np.concatenate([falling(length, seed=length + n) for n, length in enumerate(lengths)])
    assert scan(lines(losses)).status == status


def test_a_setting_called_perplexity_is_no_reading(scan):
    assert scan("{'perplexity': 50, 'seed': 1}\n" + traceback_of("KeyError: 1")).loss is None


def test_the_batches_of_a_last_evaluation_are_no_missing_losses(scan):
    rows = [f"{n},{loss:.4f}," for n, loss in enumerate(falling(60))] + [f"{n},,1.{n}" for n in range(60, 90)]
    notices = scan("step,train_loss,val_loss\n" + "\n".join(rows) + "\n", "metrics.csv").notices
    assert not any("stops at" in notice for notice in notices)


def test_weights_that_are_lost_at_every_resume_are_no_repetitions(scan):
    parts = (lines(falling(100, seed=n), first=100 * n + 1) for n in range(4))
    assert scan("Resuming from checkpoint last.pt\n".join(parts)).status == "warning"


def test_a_last_repetition_that_stays_up_is_a_blow_up(scan):
    losses = np.concatenate((falling(100), falling(100, seed=1), falling(100)[0] + falling(100, seed=2) / 1000))
    assert scan(lines(losses)).status == "failed"


def test_the_steps_of_accumulated_batches_are_steps(scan):
    log = "".join(
        f"epoch {n / 400:.3f} | step {n // 8 + 1}/500 | loss {loss:.4f}\n" for n, loss in enumerate(falling(1200))
    )
    assert scan(log).status == "incomplete"
