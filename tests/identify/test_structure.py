"""Good runs that look bad unless the log's structure is understood, and bad runs that it must not hide."""

import re

import numpy as np
import pytest
from helpers import NAN, alarms, falling, finding, lines, steps, traceback_of, values

from loss_doctor.model.results import run_of
from loss_doctor.model.run import TrainingKind
from loss_doctor.model.series import Role

GOOD = falling(300).round(4)
NOISE = np.random.default_rng(1).normal(0, 0.05, 900).round(4)
BLOWN = np.append(GOOD[:200], GOOD[200:] * 8)


def loop(losses, counter="step"):
    return "".join(f"{counter} {n} | loss {loss:.4f}\n" for n, loss in enumerate(losses, start=1))


@pytest.mark.parametrize(
    "text",
    [
        lines(GOOD[:200]) + "Running validation\n" + loop(3 + NOISE, "batch") + lines(GOOD[200:], first=201),
        lines(GOOD[:200]) + loop(3 + NOISE) + lines(GOOD[200:], first=201),
        lines(GOOD[:200]) + loop(3 + NOISE[:20]) + lines(GOOD[200:], first=201),
        lines(GOOD) + "Testing\n" + loop(3 + NOISE),
        "".join(f"Epoch {n}\n" + loop(GOOD[50 * n : 50 * n + 50]) + loop(3 + NOISE[n : n + 9]) for n in range(6)),
    ],
    ids=["under a heading", "longer", "shorter", "at the end", "each epoch"],
)
def test_validation_batches(scan, text):
    diagnosis = scan(text)
    assert values(diagnosis) == [*GOOD]
    assert {rule for rule, _, _ in alarms(diagnosis)} <= {"overfitting"}  # the evaluation stands still at 3
    assert run_of(diagnosis).first(Role.EVAL_LOSS).value == pytest.approx(3, abs=0.1)


def test_a_fresh_start_after_a_word_on_evaluation_is_a_restart(scan):
    diagnosis = scan(lines(GOOD[:100]) + "Testing net\n" + lines(BLOWN))
    assert (diagnosis.loss.points, alarms(diagnosis)) == (400, [("divergence", "error", 300)])


@pytest.mark.parametrize("prefix", ["[rank{}] ", ""])
def test_ranks_that_print_zero(scan, prefix):
    rows = (f"{prefix.format(rank)}step {n} loss {x * (rank == 2)}\n" for n, x in enumerate(GOOD) for rank in range(3))
    diagnosis = scan("".join(rows))
    assert (values(diagnosis), alarms(diagnosis)) == ([*GOOD], [])


def summed(losses, period):
    rows = (
        f"epoch {n // period} batch {n % period} loss {sum(losses[n - n % period : n + 1]):.4f}\n" for n in range(300)
    )
    return "".join(rows)


@pytest.mark.parametrize("period", [20, 100, 300])
def test_a_running_sum_is_judged_by_what_it_gains(scan, period):
    diagnosis = scan(summed(GOOD, period))
    assert (values(diagnosis), alarms(diagnosis)) == (pytest.approx(GOOD, abs=2e-4), [])
    assert ("running sum" in diagnosis.notices[0], diagnosis.loss.last) == (True, pytest.approx(sum(GOOD[-period:])))
    assert alarms(scan(summed(BLOWN, period))) == [("divergence", "error", 200)]


@pytest.mark.parametrize("losses", [np.linspace(2, 40, 100), np.geomspace(1, 1e9, 30)], ids=["climbs", "explodes"])
def test_a_loss_that_only_rises_is_no_running_sum(scan, losses):
    assert scan(lines(losses)).verdict == "failed"


FINDER = lines([*np.linspace(5, 3, 60), *np.geomspace(3, 900, 39), NAN], lr=np.geomspace(1e-7, 10, 100))


@pytest.mark.parametrize("first", [1, 101])
def test_a_rate_finder_is_not_judged_and_what_follows_is(scan, first):
    assert alarms(scan(FINDER + lines(GOOD, first=first, lr=[0.01] * 300))) == []
    assert alarms(scan(FINDER + lines(BLOWN, first=first, lr=[0.01] * 300))) == [("divergence", "error", 300)]


def test_a_rate_finder_alone_and_a_warm_up(scan):
    assert (scan(FINDER).verdict, "learning-rate finder" in scan(FINDER).notices[0]) == ("healthy", True)
    assert scan(lines(BLOWN, lr=np.linspace(1e-7, 1, 300))).verdict == "failed"


def test_an_annealed_weight(scan):
    weight = np.minimum(1, np.arange(300) / 120)
    losses = GOOD + 6 * weight * (1 + GOOD / 20)
    assert alarms(scan(lines(losses, kl_weight=weight))) == []
    assert scan(lines(losses, kl_weight=[1] * 300)).verdict == "failed"
    losses[250:] *= 5
    assert alarms(scan(lines(losses, kl_weight=weight))) == [("divergence", "error", 250)]


SECOND = np.append(GOOD[:150], 3 + falling(150, seed=1))


@pytest.mark.parametrize(
    "text",
    [
        lines(SECOND[:150]) + "Stage 2: all layers\n" + lines(SECOND[150:], first=151),
        lines(SECOND, stage=[1] * 150 + [2] * 150),
        lines(SECOND, adv_loss=[0] * 150 + [*falling(150)]),
    ],
    ids=["heading", "column", "new term"],
)
def test_a_second_stage(scan, text):
    assert (alarms(scan(text)), scan(lines(SECOND)).verdict) == ([], "failed")


DEAD = [*GOOD[:60], *[NAN] * 40]
FITS = [falling(100), DEAD, falling(100, seed=2)]


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"=== Fold {n} ===\nStarting training\n" + lines(fit) for n, fit in enumerate(FITS)),
        "".join(f"model: {name}\n" + lines(fit) for name, fit in zip(("mlp", "cnn", "lstm"), FITS, strict=True)),
        "".join(map(lines, FITS)),
        "fold,step,loss\n" + "".join(f"{k},{n},{x}\n" for k, fit in enumerate(FITS) for n, x in enumerate(fit)),
    ],
    ids=["folds", "models", "equally long", "table"],
)
def test_any_fold_or_model_can_fail_the_run(scan, text):
    diagnosis = scan(text)
    assert alarms(diagnosis) == [("nan", "error", 160)]
    first, last = map(int, re.search(r"lines (\d+)-(\d+)", finding(diagnosis, "nan").message).groups())
    assert (finding(diagnosis, "nan").line - first, last - first) == (60, 99)


@pytest.mark.parametrize("between", ["", "Starting training, seed 1\n", traceback_of("KeyboardInterrupt")])
def test_a_second_try_is_no_fold(scan, between):
    assert alarms(scan(lines(DEAD) + between + lines(FITS[0]))) == [("nan", "warning", 60)]


@pytest.mark.parametrize("bad", range(5))
@pytest.mark.parametrize("heading", ["Fold", "Stage"])
def test_the_fold_after_a_bad_one_is_no_new_epoch(scan, heading, bad):
    folds = (f"{heading} {n + 1}\n" + loop(BLOWN if n == bad else GOOD, "Epoch") for n in range(5))
    assert alarms(scan("".join(folds))) == [("divergence", "error", 300 * bad + 200)]


def test_a_longer_validation_loop_is_no_early_end(scan):
    def epoch(n):
        training = "".join(f"Epoch: [{n}][{k + 1}/40] Loss {GOOD[40 * n + k]}\n" for k in range(40))
        return training + "".join(f"Test: [{k + 1}/50] Loss {3 + NOISE[k]:.4f}\n" for k in range(50))

    diagnosis = scan("".join(map(epoch, range(5))))
    assert (values(diagnosis), diagnosis.notices) == ([*GOOD[:200]], ())


def test_tuples_under_a_header(scan):
    assert values(scan("(epoch, loss)\n" + "".join(f"({n}, {loss})\n" for n, loss in enumerate(GOOD)))) == [*GOOD]


def test_a_bar_that_is_drawn_out_of_order(scan):
    order = [1, 2, 4, 3, 5, 6, 9, 7, 10]
    rows = (
        f"Epoch {epoch}/9\n" * (n == 0) + f"{step}/10 ━━━━━━━━━━━━━━━━━━━━ 0s 4ms/step - loss: {GOOD[epoch * 9 + n]}\n"
        for epoch in range(1, 10)
        for n, step in enumerate(order)
    )
    assert scan("".join(rows)).findings == ()


def test_a_loss_that_wraps_below_its_bar(scan):
    frame = "Epoch {}/2  ━━━━╺━━━━━━━━━ {}/50 0:00:01 • 0:00:02 9.00it/s v_num: 0.000\n{:>60}\n"
    diagnosis = scan("".join(frame.format(n // 50, n % 50 + 1, f"train_loss: {GOOD[n]}") * 2 for n in range(150)))
    assert (values(diagnosis), diagnosis.findings) == ([*GOOD[:150]], ())
    assert steps(diagnosis) == [*range(1, 51)] * 3


def test_one_draw_of_each_epochs_bar_counts_epochs(scan):
    frame = "Epoch {}:  99%|████| {}/93 [00:19<00:00, 4.63it/s, train_loss={}]\n"
    diagnosis = scan("".join(frame.format(n, 92 + n // 39, GOOD[5 * n]) for n in range(40)))
    assert (steps(diagnosis), diagnosis._run.loss.unit) == (list(range(40)), "epoch")


@pytest.mark.parametrize(
    ("first", "verdict"), [("0/60 [00:00<?, ?it/s", "healthy"), ("1/60 [00:01<00:59, 1.0it/s", "warning")]
)
def test_the_inf_of_a_bar_that_has_counted_nothing_is_no_reading(scan, first, verdict):
    rest = "".join(f"\r 50%|██  | {n}/60 [00:09<00:09, 1.0it/s, loss={GOOD[3 * n]}]" for n in range(2, 61))
    assert scan(f"  0%|    | {first}, loss=inf]{rest}\n").verdict == verdict


def test_a_step_that_follows_an_evaluation_is_still_training(scan):
    def row(n):
        if n % 10:
            return f"step:{n} - loss:{GOOD[n]} - grad_norm:1.5 - epoch:0\n"
        return f"validation generation end\nstep:{n} - loss:{GOOD[n]} - grad_norm:1.5\n"

    assert steps(scan("".join(map(row, range(1, 100))))) == list(range(1, 100))


def test_a_bar_that_moves_only_after_each_reading(scan):
    bar = "\r 70%|███  | {}/300 [00:01<00:09, 9.0it/s]"
    rows = (f"{{'loss': {GOOD[n]}, 'epoch': {n / 500}}}\n" + bar.format(n) for n in range(210, 300, 10))
    text = bar.format(201) + "".join(rows) + "{'loss': 1.0, 'epoch': 0.6}\n" + bar.format(300)
    assert steps(scan(text)) == list(range(210, 301, 10))


def test_steps_rounded_to_thousands(scan):
    rows = (f"step:{n if n < 1000 else f'{round(n / 1000)}K'} loss:{GOOD[n // 200]}\n" for n in range(200, 50_001, 200))
    assert steps(scan("".join(rows))) == list(range(200, 50_001, 200))


def test_a_table_with_the_newest_row_first(scan):
    diagnosis = scan("step,loss\n" + "".join(f"{n},{loss}\n" for n, loss in reversed(list(enumerate(BLOWN)))))
    found = diagnosis.findings[0]
    assert (found.rule, found.step, found.line, found.evidence[-1].text[:4]) == ("divergence", 200, 101, "200,")


@pytest.mark.parametrize(
    ("series", "start", "kind"),
    [
        ({"g_loss": GOOD, "d_loss": GOOD}, "", TrainingKind.ADVERSARIAL),
        ({"d_loss": GOOD, "loss_3d": GOOD}, "", TrainingKind.SUPERVISED),
        ({"reward": GOOD}, "", TrainingKind.REINFORCEMENT),
        ({"actor_loss": GOOD, "critic_loss": GOOD}, "", TrainingKind.REINFORCEMENT),
        ({"reward_accuracy": GOOD, "value_loss": GOOD}, "", TrainingKind.SUPERVISED),
        ({"rewards/chosen": GOOD, "rewards/margins": GOOD}, "", TrainingKind.PREFERENCE),
        ({}, "model: stable-diffusion\n", TrainingKind.DIFFUSION),
        ({}, "/srv/diffusion/lib/a.py:1: UserWarning: b\n", TrainingKind.SUPERVISED),
    ],
)
def test_a_kind_of_training_needs_corroboration(scan, series, start, kind):
    assert run_of(scan(start + lines(GOOD, **series))).kind is kind


def test_a_log_that_starts_with_its_own_script(scan):
    script = 'import torch\nval_loss = 0\nfor step in range(9):\n    print(f"step {step} loss {loss:.4f}, not 9.5")\n'
    script = script.replace("for step", "# step 100 loss 9.9 was the old result\nfor step")
    script += '    if loss > 10.0:\n        raise RuntimeError("Loss is nan, stopping training")\n'
    diagnosis = scan(script + lines(GOOD, val_loss=[None if n % 30 else GOOD[n] for n in range(300)]))
    assert (values(diagnosis), alarms(diagnosis)) == ([*GOOD], [])
    assert run_of(diagnosis).first(Role.EVAL_LOSS).value.all()


def test_a_traced_shell_is_no_reinforcement_learning(scan):
    assert alarms(scan("++ return 0\n" * 5 + lines(BLOWN))) == [("divergence", "error", 200)]


def test_a_stage_that_begins_with_nan_did_not_start_the_log(scan):
    diagnosis = scan(lines(GOOD[:200]) + "Stage 2\n" + lines([float("inf")] * 50, first=201))
    assert diagnosis.findings[0].message == "Loss was infinite from step 201 on"
