"""Nothing is said that another part of the log rules out."""

import numpy as np
import pytest
from helpers import falling, finding, lines, steps, traceback_of

from loss_doctor import LossDoctorError, check
from loss_doctor.model.log import Fact
from loss_doctor.model.series import Role

GOOD = falling(100)


def cause_names(diagnosis):
    return [cause.name for found in diagnosis.findings for cause in found.causes]


@pytest.mark.parametrize(
    ("file", "when"), [("/env/site-packages/sb3/ppo.py", "after step 100"), ("run.py", "after a training had finished")]
)
def test_closing_words_do_not_count_before_an_error_in_the_trainer(scan, file, when):
    error = f'Traceback (most recent call last):\n  File "{file}", line 9, in learn\n    go()\nKeyError: 1\n'
    assert scan(lines(GOOD) + "Training finished!\n" + error).summary.startswith(f"The job reported an error {when}: ")


def test_a_death_long_after_the_last_reading_is_not_dated_by_it(scan):
    scores = "".join(f"sample {n} score: 0.{n}\n" for n in range(30))
    assert scan(lines(GOOD) + scores + traceback_of("KeyError: 1")).summary.startswith("The job died: KeyError")


def test_much_output_after_a_death_is_pointed_out(scan):
    crash = finding(scan(lines(GOOD) + "Segmentation fault\n" + "counting samples\n" * 300), "crash")
    assert "The log goes on to line 401: see whether another launch or trial follows." in crash.context


def test_the_stages_of_a_script_are_no_steps(scan):
    assert (
        scan("Step 1: Loading\nStep 2: Training\n" + traceback_of("KeyError: 1")).summary
        == "The job died: KeyError: 1."
    )


@pytest.mark.parametrize(("seconds", "count"), [(8, 12), (0, 6)])
def test_a_seeded_rerun_is_no_quotation(scan, seconds, count):
    rows = (
        f"10:{n * seconds // 60:02}:{n * seconds % 60:02} epoch {n % 6 + 1} loss={GOOD[n % 6]:.4f}\n" for n in range(12)
    )
    assert scan("".join(rows)).loss.points == count


def test_tasks_that_take_turns_are_not_one_curve(scan):
    rounds = (
        f"Epoch {n}\n"
        + "".join(f"evaluation for task {task}\nTrain loss: {GOOD[n] * 5**task}\n" for task in range(n // 20 + 1))
        for n in range(100)
    )
    assert scan("".join(rounds)).status == "inconclusive"


@pytest.mark.parametrize(("name", "status"), [("training RMSE", "inconclusive"), ("loss", "failed")])
def test_scores_with_no_step_may_be_separate_results(scan, name, status):
    values = np.append(GOOD, 20 * GOOD[-40:])
    assert scan("".join(f"{name}: {value}\n" for value in values)).status == status


def test_the_length_of_each_episode_is_no_step(scan):
    lengths = np.random.default_rng(0).integers(100, 2000, 100)
    diagnosis = scan("".join(f"steps: {length} loss: {loss}\n" for length, loss in zip(lengths, GOOD, strict=True)))
    assert diagnosis._run.loss.step is None


def test_jobs_that_take_turns_keep_their_steps(scan):
    counts = [n // 2 * 7 + n % 2 * 40 for n in range(100)]
    assert steps(scan("".join(f"step {n} loss {loss}\n" for n, loss in zip(counts, GOOD, strict=True)))) == counts


def test_a_mean_of_several_lines_is_marked_as_one(scan):
    def epoch(n):
        batches = (f"val epoch {n} batch {batch} loss {2 + n / 5 + batch / 70}\n" for batch in range(6))
        return f"train epoch {n} loss {GOOD[5 * n]}\n" + "".join(batches)

    assert "rose from about 2.036 to about " in finding(scan("".join(map(epoch, range(15)))), "overfitting").message


@pytest.mark.parametrize(("first", "verdict"), [(0.0089, "healthy"), (0.0083, "warning")])
def test_an_evaluation_that_began_ahead_does_not_lag(first, verdict):
    training = [0.0174, 0.0120, 0.0100, 0.0092, 0.0088]
    assert check(training, series={"val_loss": np.linspace(first, 0.0083, 5)}).verdict == verdict


@pytest.mark.parametrize(("value", "is_frozen"), [(0.001, False), (0.693, True)])
def test_a_loss_of_one_digit_shows_no_freeze(value, is_frozen):
    assert ("frozen" in [found.rule for found in check([value] * 30).findings]) == is_frozen


def test_an_error_rate_that_gets_worse_rises():
    found = finding(check(GOOD, series={"eval_wer": np.append(np.linspace(0.9, 0.15, 70), np.ones(30))}), "bad-metric")
    assert found.message.startswith("eval_wer rose from 0.15 at reading 70 to")


@pytest.mark.parametrize(("growth", "verdict"), [(1, "warning"), (30, "failed")])
def test_a_total_that_rises_without_its_terms_only_warns(growth, verdict):
    rise = np.append(np.ones(40), np.linspace(1, 30, 60))
    diagnosis = check(GOOD * rise, series={"mse_loss": GOOD * rise.clip(max=growth), "id_loss": GOOD / 2})
    assert (diagnosis.verdict, "rate-too-high" in cause_names(diagnosis)) == (verdict, growth > 1)


def test_a_norm_that_leapt_did_not_pile_up():
    norm = np.concatenate([np.linspace(0.3, 1.2, 11), np.linspace(33, 2, 89)])
    assert "gradients-not-zeroed" not in cause_names(check(GOOD, series={"grad_norm": norm}))


def test_an_epoch_is_no_odd_batch():
    losses = np.where(np.arange(100) == 70, 8 * GOOD, GOOD)
    (cause, *_) = finding(check(losses, steps=np.arange(100), series={"val_loss": losses}), "spike").causes
    assert cause.suspected


def test_the_time_of_another_bar_makes_no_hang(scan):
    def frame(n):
        seconds = 3 if n == 80 else 20 * n
        return f"\r 50%|██  | {n}/100 [{seconds // 60:02}:{seconds % 60:02}<00:09, 1.0it/s, loss={GOOD[n - 1]}]"

    assert scan("".join(map(frame, range(1, 101))) + "\n").verdict == "healthy"


def test_a_checkpoints_path_may_hold_a_space(scan):
    log = lines(GOOD[:50]) + "Saved checkpoint to /gdrive/My Drive/ssd/model-50.params\n" + lines(GOOD[50:], first=51)
    assert (
        finding(scan(log + traceback_of("KeyError: 1")), "crash").checkpoint == "/gdrive/My Drive/ssd/model-50.params"
    )


def test_an_error_in_a_handler_is_named_too(scan):
    chained = "\nDuring handling of the above exception, another exception occurred:\n\n"
    log = lines(GOOD) + traceback_of("AssertionError: no move") + chained + traceback_of("KeyError: 'fallback'")
    assert scan(log).summary.endswith("AssertionError: no move, which led to KeyError: 'fallback'.")


def test_stamps_that_come_with_each_save_time_no_step(scan):
    def save(n):
        return "".join(
            f"2026-01-05 {10 + (n > 50) * 2}:{n // 2:02}:{rank:02} rank {rank} shard size: 9.5\n" for rank in range(16)
        )

    assert scan("".join(save(n) + lines(GOOD[n : n + 10], first=n) for n in range(0, 100, 10))).verdict == "healthy"


@pytest.mark.parametrize("title", ["val_in_domain    loss=", "eval-test: {'loss': "])
def test_a_lines_title_may_name_an_evaluation(scan, title):
    log = "".join(f"loss={loss}\n" + (f"{title}9.5\n" if n % 10 == 9 else "") for n, loss in enumerate(GOOD))
    assert scan(log).loss.points == 100


def test_an_evaluations_own_summary_is_preferred_to_its_batches(scan):
    def epoch(n):
        batches = "".join(f"val epoch {n} batch {batch} loss {9 + batch / 70}\n" for batch in range(6))
        return f"train epoch {n} loss {GOOD[5 * n]}\n{batches}val epoch {n} loss {2 + n / 5}\n"

    assert "rose from 2 to 4.8" in finding(scan("".join(map(epoch, range(15)))), "overfitting").message


def test_an_evaluation_loss_of_zero_is_a_placeholder():
    assert check(GOOD, series={"val_loss": np.zeros(100)}).verdict == "healthy"


@pytest.mark.parametrize(("pause", "may_have_restarted"), [(0, False), (300, True)])
def test_a_restart_takes_time(scan, pause, may_have_restarted):
    losses = np.append(falling(200), falling(200, seed=1)[:30])
    rows = (f"{n},{10 * n + pause * (n >= 200)},{loss}\n" for n, loss in enumerate(losses))
    names = cause_names(scan("step,time,loss\n" + "".join(rows)))
    assert ("resumed-without-weights" in names) == may_have_restarted


def test_the_last_batch_on_a_bar_is_not_the_evaluation(scan):
    def epoch(n):
        frames = (
            f"\rValidation: 50%|█ | {k}/9 [00:01<00:01, 9.0it/s, acc={0.1 + k * (n % 3) / 100}]" for k in range(1, 9)
        )
        return f"{''.join(frames)}\nEpoch {n}: loss={GOOD[5 * n]} val_acc={0.5 + n / 50}\n"

    assert "val_acc improved too" in scan("".join(map(epoch, range(15)))).summary


def test_the_last_fold_keeps_its_last_evaluation(scan):
    def fold(k):
        rows = (f"epoch {n}\ntrain loss {GOOD[5 * n]}\nval loss {2 + n / 4}\n" for n in range(13))
        return f"Fold {k}\n" + "".join(rows)

    found = [found.message for found in scan(fold(1) + fold(2) + fold(3)).findings if found.rule == "overfitting"]
    assert ["rose from 2 to 5 " in message for message in found] == [True] * 3


def test_a_heading_that_ends_in_a_rule_is_no_bar(scan):
    def epoch(n):
        batches = (f"Batch {k}/5 | Loss: {GOOD[5 * n + k - 1]}\n" for k in range(1, 6))
        return f"── Epoch {n + 1}/20 {'─' * 26}\n" + "".join(batches)

    assert str(scan("".join(map(epoch, range(20))))._run.loss.moment(-1)) == "epoch 20, step 5"


def test_a_term_may_follow_its_loss_after_a_comma(scan):
    log = "".join(f"Iter: {n}    training-loss, overall: {loss}\n" for n, loss in enumerate(GOOD))
    assert scan(log).loss.name == "training-loss overall"


def test_a_complaint_of_nan_that_ends_the_log_fails_it(scan):
    rows = "".join(f"Total Loss: {loss}\nDEV\n" for loss in GOOD[:20])
    assert scan(rows + "Loss is NAN: Mini-Batch Index: 7530\n").summary.startswith("Loss became NaN after line 41")


def test_a_rise_in_the_rounding_of_zero_is_no_spike():
    losses = np.geomspace(2.3, 1e-11, 400)
    losses[380:383] *= 20
    assert check(losses).verdict == "healthy"


def test_a_job_whose_steps_were_not_found_is_not_said_to_have_taken_none(scan):
    bars = "100%|██████████| 457/457 [03:00<00:00,  2.5it/s]\n  0%|          | 0/137 [00:00<?, ?it/s]\n"
    assert scan(bars + traceback_of("KeyError: 1")).summary == "The job died: KeyError: 1."


def test_an_epoch_that_is_named_as_it_closes_owns_the_readings_above(scan):
    def epoch(n):
        batches = (f"iteration:[{20 * k}/110] - total_loss: {GOOD[5 * n + k - 1]}\n" for k in range(1, 6))
        return "".join(batches) + f"epoch:{n + 1}/20 - Val Loss: {GOOD[5 * n]}\n"

    loss = scan("".join(map(epoch, range(20))))._run.loss
    assert [str(loss.moment(end)) for end in (0, -1)] == ["epoch 1, step 20", "epoch 20, step 100"]


def test_a_wide_table_from_pandas_keeps_its_names(scan):
    rows = "".join(f"{n:<4}{100 * n + 100:>6}   {loss:.6f}   0.00025   \n" for n, loss in enumerate(GOOD))
    assert scan("      global_step   loss   learning_rate  \\\n" + rows).loss.first == round(GOOD[0], 6)


def test_steps_that_went_to_a_tracker_were_taken(scan):
    log = "wandb: Run history:\nwandb: train/loss █▃▂▁\n" + traceback_of("KeyError: 1")
    assert scan(log).summary == "The job died: KeyError: 1."


def test_a_bar_that_was_over_before_training_gives_no_steps(scan):
    bar = "100%|██████████| 51282/51282 [00:00<00:00, 275683.01it/s]\n"
    assert scan(bar + "".join(f"train_loss: {loss}\n" for loss in GOOD)).loss.last_step is None


def test_the_first_value_of_a_printed_history_is_no_reading(scan):
    histories = "".join(f"train loss: {falling(20, seed=seed).tolist()}\n" for seed in range(9))
    with pytest.raises(LossDoctorError):
        scan(histories)


def test_a_default_in_printed_source_is_no_setting(scan):
    source = "def __init__(self, params, lr=0.02):\nlearning_rate: 0.008\n"
    assert scan(source + lines(GOOD))._run.facts[Fact.LEARNING_RATE] == "0.008"


def test_a_rise_in_a_very_short_earlier_fit_only_warns(scan):
    def fit(fold, held_out):
        return "".join(f"fold {fold} epoch {n} loss {1 / n} val_loss {value}\n" for n, value in enumerate(held_out, 1))

    sound = np.geomspace(1, 0.1, 30)
    assert scan(fit(1, sound) + fit(2, [0.04, 7, 8, 9]) + fit(3, sound)).verdict == "warning"
    assert scan(fit(1, sound) + fit(2, [0.04, 7, 8, 9, 9, 9]) + fit(3, sound)).verdict == "failed"


def test_a_later_launchs_first_evaluation_does_not_end_the_training_above(scan):
    def launch(seed):
        rows = (f"{n},{loss},{1.1 * loss}\n" for n, loss in enumerate(np.geomspace(5 + seed, 0.2, 20)))
        return "0,,60\n" + "".join(rows)

    log = "epoch,train_loss,val_loss\n" + "".join(map(launch, range(4)))
    assert scan(log, "history.csv").verdict == "healthy"


def test_evaluations_between_two_readings_are_all_kept(scan):
    def epoch(n):
        reading = f"epoch {n} loss {GOOD[n]}\n" if n % 5 == 0 else ""
        return f"{reading}epoch {n} val_loss {GOOD[n]}\n"

    assert len(scan("".join(map(epoch, range(96))))._run.first(Role.EVAL_LOSS)) == 96
