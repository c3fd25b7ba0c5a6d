"""A reading belongs to the launch or fit that printed it."""

import re

import numpy as np
from helpers import falling, finding, lines, traceback_of, values

from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role

TURNS_AT_THE_THIRD = [0.9, 0.6, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1]


def test_what_a_later_launch_prints_first_is_not_the_end_of_the_one_above(scan):
    def launch(seed):
        rows = lines(falling(20, seed=seed), val_loss=falling(20, seed=seed + 5))
        return f"Starting training\nstep 0 | val_loss 9.5\n{rows}"

    diagnosis = scan(launch(1) + launch(2) + launch(3))
    held_out = run_of(diagnosis).first(Role.EVAL_LOSS).value.tolist()
    assert (len(held_out), held_out.count(9.5)) == (61, 1)
    assert "Left out 2 values of val_loss from before a later training began." in diagnosis.notices


def test_running_sums_of_fits_whose_epochs_differ_in_length(scan):
    log = "".join(
        f"Epoch {epoch} batch {batch} loss {batch * (2 - epoch / 10 + batch % 3 / 500):.4f}\n"
        for length in (30, 20, 12)
        for epoch in range(1, 13)
        for batch in range(1, length + 1)
    )
    assert max(values(scan(log))) < 2.1


def test_a_launch_of_one_reading_is_not_the_start_of_the_next(scan):
    diagnosis = scan(lines(falling(30)) + lines([1.8]) + "Starting training\n" + lines(falling(40) + 3))
    assert [found.message for found in diagnosis.findings if found.rule == "restart"] == [
        "The readings go back from step 30 to step 1",
        "The readings begin again at step 1",
    ]


def test_the_first_launchs_learning_rate_is_not_the_lasts(scan):
    def launch(rate, losses):
        return f"Starting training\nlr: {rate}\n{lines(losses)}"

    log = launch(0.5, falling(30)) + launch(0.001, [*falling(50), *np.geomspace(1, 1e4, 30)])
    assert "0.5" not in " ".join(cause.explanation for cause in finding(scan(log), "divergence").causes)


def test_a_fit_that_goes_on_from_the_last_need_not_learn_much(scan):
    losses = iter(
        [*np.geomspace(3.5, 0.8, 60), *np.linspace(0.8, 0.79, 60)] * np.random.default_rng(0).normal(1, 0.002, 120)
    )
    log = "".join(f"Epoch {epoch}/20 loss: {next(losses):.4f}\n" for _ in range(6) for epoch in range(1, 21))
    assert scan(log).verdict == "healthy"


def test_a_new_set_up_parts_trainings_that_count_nothing(scan):
    fit = "***** Running training *****\n" + "".join(f"train loss: {loss:.4f}\n" for loss in (46, 3.1, 1.2, 0.6, 0.4))
    diagnosis = scan("".join(fit.replace("46", f"4{n}") for n in range(6)))
    assert (len(run_of(diagnosis).stages), diagnosis.verdict) == (6, "healthy")


def test_epochs_that_are_named_as_they_close_after_a_launch_that_was_cut_short(scan):
    def batches(count, level):
        return "".join(f"batch {50 * n} training loss = {level + 1 / n:.4f}\n" for n in range(1, count + 1))

    log = batches(4, 3) + "Starting training\n"
    log += "".join(batches(10, 2 / n) + f"epoch {n} total loss = {2 / n + 0.3:.3f}\n" for n in range(1, 6))
    assert str(run_of(scan(log + batches(5, 0.3))).loss.moment(-1)) == "epoch 6, step 250"


def stage_starts(diagnosis):
    return [stage.start for stage in run_of(diagnosis).stages]


def test_fits_whose_epochs_start_over_while_the_steps_run_on(scan):
    rows = (f"{step},{step % 40},{loss}\n" for step, loss in enumerate(falling(120)))
    assert stage_starts(scan("_step,epoch,loss\n" + "".join(rows), "history.csv")) == [0, 40, 80]


def test_a_launch_that_follows_one_cut_off_in_its_first_epoch(scan):
    def launch(epochs, seed):
        losses = np.array_split(falling(60 * epochs, seed=seed), epochs)
        body = (f"Epoch {n}/25\n" + "".join(f"loss: {loss}\n" for loss in own) for n, own in enumerate(losses, 1))
        return "== Training Started ==\n" + "".join(body)

    assert run_of(scan(launch(1, 1) + launch(2, 2))).restarts.tolist() == [60]


def test_a_term_in_the_last_reading_alone_begins_no_stage(scan):
    assert not stage_starts(scan(lines([*falling(49), 9], cls_loss=[0] * 49 + [0.5])))


def test_other_text_and_a_fresh_fall_part_trainings_in_any_language(scan):
    def log(second):
        first, then = ("".join(f"loss: {loss:.5f}\n" for loss in losses) for losses in (falling(90), second))
        return first + "Modell wird gebaut\n" * 6 + then

    assert stage_starts(scan(log(3 * falling(60)))) == [0, 90]
    assert scan(log(np.linspace(9, 12, 60))).verdict == "failed"


def quick_fit(first):
    return "".join(f"loss: {loss:.5f}\n" for loss in (first, *falling(30, seed=1) / 500))


def test_a_line_of_the_opening_that_comes_again_parts_trainings(scan):
    diagnosis = scan(
        "".join(f"batch size: {size}\n{quick_fit(first)}" for size, first in enumerate((2, 1.5, 0.02, 1.8)))
    )
    assert (stage_starts(diagnosis), diagnosis.verdict) == ([0, 31, 62, 93], "healthy")


def test_a_routine_line_parts_nothing_where_the_loss_spikes_once(scan):
    losses = falling(200)
    losses[120] = 5
    log = "".join("queue size: 3\n" * (n % 10 == 0) + f"loss: {loss:.5f}\n" for n, loss in enumerate(losses))
    assert (stage_starts(scan(log)), finding(scan(log), "spike").index) == ([], 120)


def test_a_leap_among_uncounted_trainings_may_be_one_more(scan):
    set_up = "***** Running training *****\n"
    diagnosis = scan(set_up + quick_fit(2) + set_up + quick_fit(2) + quick_fit(1.5))
    assert "one more may begin here" in " ".join(finding(diagnosis, "inconclusive").context)


def test_a_fit_begins_at_its_first_loss_though_its_epoch_is_logged_after_that(scan):
    rows = (f"{2 * step},,{loss}\n{2 * step + 1},{step % 40},\n" for step, loss in enumerate(falling(120)))
    assert stage_starts(scan("_step,epoch,loss\n" + "".join(rows), "history.csv")) == [0, 40, 80]


def test_a_launch_after_ctrl_c_is_another_training_though_nothing_counts(scan):
    first, second = ("".join(f"loss: {loss:.4f}\n" for loss in losses) for losses in (falling(100), falling(900)[:130]))
    set_up = "***** Running training *****\n"
    assert scan(f"{set_up}{first}KeyboardInterrupt\n{set_up}{second}").verdict == "healthy"


def test_a_test_after_training_is_not_its_last_evaluation(scan):
    log = lines(falling(10)).replace("\n", "\neval_loss: {}\n").format(*TURNS_AT_THE_THIRD)
    diagnosis = scan(f"{log}Training completed\neval_loss: 0.41\n")
    assert run_of(diagnosis).first(Role.EVAL_LOSS).value.tolist() == TURNS_AT_THE_THIRD


def test_a_launch_of_one_reading_at_the_top_of_the_log(scan):
    diagnosis = scan(lines([9.5]) + "Preparing the data\n" * 8 + lines(falling(30)))
    assert (len(values(diagnosis)), run_of(diagnosis).restarts.tolist()) == (31, [1])


def test_a_time_so_far_after_each_epoch_ends_no_training(scan):
    firsts = [3, 0.95, 1.1, 0.57, 0.5, 0.45, 0.4, 0.4, 0.35, 0.3]
    log = "".join(
        "".join(
            f"[epoch {epoch}][iter {1000 * n}/4844] loss: {first if n == 0 else 0.8 / epoch**0.4:.4f}\n"
            for n in range(5)
        )
        + f"Epoch {epoch}: val_loss: {held_out}\ntotal training time: {5000 * epoch}.5\n"
        for epoch, (first, held_out) in enumerate(zip(firsts, TURNS_AT_THE_THIRD, strict=True), 1)
    )
    run = run_of(scan(log))
    assert not run.stages
    assert run.finished
    assert not run_of(scan(re.sub(r"(?i)epoch \d+", r"\g<0>/30", log))).finished
    assert not run_of(scan(log + traceback_of("KeyError: 'ids'"))).finished


def test_an_epoch_that_comes_again_under_another_plan_is_another_launch(scan):
    def launch(first, planned, losses):
        return "".join(f"Epoch [{n}/{planned}] - Train Loss: {loss:.4f}\n" for n, loss in enumerate(losses, first))

    log = launch(1, 200, falling(60)) + launch(60, 250, [4.5]) + launch(60, 250, falling(60))
    assert run_of(scan(log)).restarts.tolist() == [60, 61]
