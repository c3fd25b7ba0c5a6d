"""A claim about a level holds for the readings around it, and not only for the one that is quoted."""

import numpy as np
from helpers import cli, falling, finding, lines, traceback_of, write

from loss_doctor import check
from loss_doctor.model.results import run_of
from loss_doctor.model.run import Role


def test_a_lucky_batch_is_no_recovery():
    losses = np.ones(600) + np.random.default_rng(0).normal(0, 0.01, 600)
    losses[:100] += np.linspace(3, 0, 100)
    losses[300:340] = 4
    losses[341:380] = 1.25
    assert "was down to " in finding(check(losses), "spike").message


def test_a_step_that_was_mostly_undone_says_where_it_ended():
    losses = [*np.geomspace(4, 1, 200), *np.geomspace(1.9, 1.15, 30), *[1.15] * 70]
    noisy = losses * np.random.default_rng(0).normal(1, 0.005, 300)
    assert ", and ended at about 1.1" in finding(check(noisy), "level-shift").message


def test_of_equal_evaluations_the_last_is_the_best(scan):
    held_out = [0.9, 0.7, 0.5, 0.5, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
    log = "".join(f"epoch {n} loss {2 / n:.3f} val_loss {value}\n" for n, value in enumerate(held_out, 1))
    assert finding(scan(log), "overfitting").message.startswith("val_loss was best at epoch 5,")


def test_a_steady_climb_announces_a_nan(scan):
    found = scan(
        lines([*np.linspace(80, 900, 30), *[np.nan] * 10]), ignore=["divergence", "level-shift", "no-learning"]
    )
    assert "sudden-nan" not in [cause.name for cause in finding(found, "nan").causes]


def test_an_evaluation_is_judged_by_its_epochs_and_not_by_its_batches(scan):
    rows = ["step,train_loss,val_loss_step,val_loss_epoch"]
    for epoch, loss in enumerate(falling(20)):
        rows += [f"{10 * epoch + batch},,{loss * (1 + batch % 3)}," for batch in range(10)]
        rows.append(f"{100 * epoch},{loss},,{2 * loss}")
    assert "val_loss_epoch improved too" in scan("\n".join(rows) + "\n", "metrics.csv").summary


def test_restarts_take_one_note(tmp_path):
    report = cli(
        "scan", write(tmp_path, "".join(lines(falling(30, seed=n)) for n in (1, 2, 3)) + lines(falling(100)))
    ).stdout
    assert report.count("The counter went back") == 1
    assert "The log has at least 2 more like it." in report


def test_an_evaluation_that_is_always_nan_has_no_finite_readings(scan):
    found = finding(scan(lines(falling(30), val_loss=[np.nan] * 30)), "nan")
    assert found.causes[0].explanation.startswith("The training loss is finite")


def test_the_mean_of_an_epoch_so_far_is_no_running_sum(scan):
    def log(starts_over):
        rows, norm = [], 0.3
        for epoch in range(5):
            norm *= 0.6 if starts_over and epoch else 1
            for batch in range(30):
                norm += 0.06
                loss = 3 - (30 * epoch + batch) / 60
                rows.append(f"epoch: {epoch + 1} - batch: {batch + 1} - loss: {loss:.5f} - gradnorm: {norm:.5f}\n")
        return "".join(rows)

    assert finding(scan(log(starts_over=False)), "grad-norm").causes[0].name == "gradients-not-zeroed"
    assert scan(log(starts_over=True)).verdict == "healthy"


def test_a_last_spike_like_one_that_passed_only_warns():
    losses = np.geomspace(1, 1e-5, 80) * np.random.default_rng(0).normal(1, 0.1, 80)
    losses[-4:] = 0.03
    assert check(losses).verdict == "failed"
    losses[58:60] = 0.04
    assert check(losses).verdict == "warning"


def test_scores_with_no_step_are_no_curve(scan):
    scores = np.concatenate((np.full(10, 80), np.linspace(70, 0, 30)))
    assert scan("".join(f"class car, ap = {score:.2f}%\n" for score in scores)).status == "inconclusive"


def test_scores_of_several_fits_are_no_curve(scan):
    levels = (80, 81, 79, 11, 10, 10)
    log = "".join(f"Epoch {epoch}, Accuracy: {level + epoch / 9:.2f}%\n" for level in levels for epoch in range(1, 6))
    assert "start over again and again" in scan(log).summary


def test_a_sawtooth_that_is_cut_off_on_a_tooth_did_not_diverge(scan):
    def rules():
        log = "".join(f"Epoch {n // 100}, Batch {n % 100}, Loss: {loss}\n" for n, loss in enumerate(losses))
        return [found.rule for found in scan(log).findings]

    tooth = np.concatenate((np.full(20, 1.0), np.geomspace(1, 0.06, 80)))
    losses = np.tile(tooth, 40)[:-94] * np.random.default_rng(0).normal(1, 0.05, 3906)
    assert "divergence" not in rules()
    losses[-6:] *= 20
    assert "divergence" in rules()


def test_any_held_out_metric_that_improves_puts_memorising_in_doubt(scan):
    turned = [4, 2, 1.2, 1, 1.1, 1.2, 1.4, 1.5, 1.7, 1.8, 1.9, 2]

    def cause(**more):
        log = lines(np.geomspace(3, 0.1, 12), val_loss=turned, val_acc=[0.3, 0.5, *[0.7] * 10], **more)
        return finding(scan(log), "overfitting").causes[0]

    assert not cause().suspected
    assert cause(test_dice=np.linspace(0.3, 0.9, 12)).suspected


def test_a_save_that_was_skipped_is_no_checkpoint(scan):
    log = lines(falling(50)) + "Saving model to a.pt\n" + lines(falling(20) / 5, first=51)
    log += "Not saving the best model checkpoint\n" + lines([0.2] * 3, first=71) + traceback_of("KeyError: 'x'")
    assert finding(scan(log), "crash").checkpoint == "a.pt"


def test_an_error_between_two_trainings_is_pinned_on_neither(scan):
    log = lines(falling(30)) + "Training complete\n" + traceback_of("OSError: no network") + lines(falling(60))
    assert finding(scan(log), "crash").message.startswith("An error lies between step 30 and the next start")


def test_the_numbered_stages_of_a_script_are_no_steps(scan):
    stages = ["Split the input", "Project queries", "Reshape heads", "Scale scores", "Transpose back"]
    log = "".join(f"Step {n}: {stage}\n" for n, stage in enumerate(stages, 1)) + traceback_of("RuntimeError: shape")
    assert "step 5" not in finding(scan(log), "crash").message


def test_an_error_at_ipythons_prompt_is_no_death(scan):
    log = lines(falling(50)) + "Out[8]: 3\n" + traceback_of("TypeError: softmax()") + "Out[10]: 4\n"
    assert finding(scan(log), "crash").severity == "warning"


def test_an_evaluation_on_its_way_back_from_a_hump_is_not_overfitting(scan):
    held_out = [0.92, 1.2, 1.5, 1.7, 1.65, *np.linspace(1.6, 1.05, 27)]
    assert scan(lines(np.linspace(1.3, 0.8, 32), val_loss=held_out)).status == "inconclusive"


def test_a_hump_that_comes_with_each_epoch_is_only_noted(scan):
    epoch = np.array([0.2] * 40 + [0.6, 1.0, 1.3, 0.9, 0.5] + [0.2] * 55) * (1 + 0.2 * np.sin(np.arange(100) / 3))
    losses = np.concatenate([epoch * 0.9**n for n in range(3)]) * np.random.default_rng(0).normal(1, 0.01, 300)
    log = "".join(f"Epoch {n // 100}, Batch {n % 100}, Loss: {loss:.5f}\n" for n, loss in enumerate(losses))
    assert {found.severity for found in scan(log).findings if found.rule == "spike"} == {"info"}


def test_an_incident_with_an_error_gives_no_reason_for_a_lower_rating(scan):
    log = lines([*falling(100), *3 + falling(20) / 100], val_loss=[*falling(100), *falling(20) / 9])
    assert "not rated higher" in " ".join(finding(scan(log), "divergence").context)
    died = scan(log + traceback_of("KeyError: 1"))
    assert finding(died, "crash").caused_by == 0
    assert "not rated higher" not in " ".join(finding(died, "divergence").context)


def test_a_fit_that_opens_with_nan_does_not_quote_the_fit_before(scan):
    fits = (falling(20, seed=1), [np.nan] * 20, falling(20, seed=2), falling(20, seed=3))
    found = finding(scan("".join(f"Fold {n}\n{lines(fit)}" for n, fit in enumerate(fits, 1))), "nan")
    assert [quote.text for quote in found.evidence] == ["step 1 | loss nan"]


def test_a_default_in_the_printed_script_is_not_the_learning_rate(scan):
    script = "import torch\nimport os\nopt = Muon(params, lr=0.5)\nclass Net(nn.Module):\n"
    found = finding(scan(script + lines([*falling(50), *np.geomspace(1, 1e4, 30)])), "divergence")
    assert "0.5" not in " ".join(cause.explanation for cause in found.causes)


def test_a_rise_out_of_noise_has_no_exact_beginning():
    rng = np.random.default_rng(0)
    losses = np.concatenate((np.geomspace(4, 1, 100), np.geomspace(1, 5, 200))) * rng.lognormal(0, 0.15, 300)
    assert finding(check(losses), "divergence").message.startswith("Loss rose after ")


def test_a_loss_that_was_lower_a_while_ago_is_not_still_falling():
    losses = [*np.geomspace(5, 1, 50), *[0.9] * 10, *[0.6] * 10, *[0.66] * 10]
    losses = [*losses, *[0.63] * 10] * np.random.default_rng(0).normal(1, 0.03, 90)
    assert "still falling" not in check(losses).summary


def test_a_drop_to_chance_level_is_not_denied(scan):
    losses = [2.9, *np.random.default_rng(0).normal(2.303, 0.002, 400)]
    assert finding(scan(lines(losses, accuracy=[0.1] * 401)), "no-learning").message.startswith(
        "Loss hardly improved after its first readings"
    )


def test_the_last_loss_before_a_crash_is_the_logged_one(scan):
    log = "".join(f"Epoch {n // 20} batch {n % 20} loss {2 * (n % 20 + 1) + n % 3 / 9:.2f}\n" for n in range(100))
    assert "before it was 40," in " ".join(finding(scan(log + traceback_of("KeyError: 1")), "crash").context)


def test_a_checkpoint_of_an_abandoned_attempt_is_not_offered(scan):
    first = lines(falling(80)) + "Saved checkpoint to old/checkpoint-80\n" + lines([1.0] * 5, first=81)
    second = lines(falling(50)) + "Saved checkpoint to new/checkpoint-50\n" + lines(falling(40) / 5, first=51)
    assert finding(scan(first + second + traceback_of("KeyError: 1")), "crash").checkpoint == "new/checkpoint-50"


def test_the_learning_rate_at_a_nan_is_that_of_its_own_step(scan):
    log = lines([2.0, *[np.nan] * 40], lr=[4e-7 * n for n in range(1, 42)])
    assert "had only reached 8e-07" in " ".join(finding(scan(log), "nan").context)


def test_one_high_reading_before_a_drift_is_no_blow_up():
    losses = np.array([*np.geomspace(3, 0.9, 60), 5.7, *np.geomspace(1.6, 30, 300)])
    assert (
        "blew up" not in finding(check(losses * np.random.default_rng(1).lognormal(0, 0.2, 361)), "divergence").message
    )


def test_a_long_caption_does_not_run_into_the_axis_labels(tmp_path):
    def attempt(epochs):
        return "".join(
            f"Epoch {n // 50 + 1} batch {n % 50 + 1}/50 loss {100 * 0.98**n:.5f}\n" for n in range(50 * epochs)
        )

    report = cli("scan", write(tmp_path, attempt(3) + attempt(8) + traceback_of("KeyError: 1"))).stdout
    assert " step, counted across epochs, values on a log scale" in report
    assert "restart" in report.partition("error[crash]")[0]


def test_a_hidden_nan_is_dated_by_what_the_log_shows(scan):
    log = lines([*falling(20), 0, 0, 0], grad_norm=[*[1.0] * 19, *[np.nan] * 4])
    assert finding(scan(log), "nan").message.startswith("grad_norm became NaN at step 20, and from step 21 on")


def test_a_save_that_could_not_open_its_file_is_no_checkpoint(scan):
    log = lines(falling(50)) + "Saving checkpoint to out/a.pt\n" + "Gathering the weights\n" * 9
    died = scan(log + traceback_of("FileNotFoundError: [Errno 2] No such file or directory: 'out/a.pt'"))
    assert finding(died, "crash").checkpoint is None


def test_a_norm_that_is_printed_only_when_it_is_nan_does_not_show_that_no_backward_pass_works(scan):
    log = lines(falling(8)) + "grad norm is nan. Skipping.\n" * 30 + lines([1.0], first=9) + "grad norm is nan.\n" * 9
    assert "backward-nan" not in [cause.name for found in scan(log).findings for cause in found.causes]


def test_an_earlier_errors_frames_say_nothing_of_the_last(scan):
    earlier = 'Traceback (most recent call last):\n  File "a.py", line 9, in evaluate\nKeyError: 1\n'
    log = lines(falling(20)) + earlier + lines(falling(40)) + traceback_of("RuntimeError: CUDA out of memory.")
    assert "evaluation-memory" not in [cause.name for found in scan(log).findings for cause in found.causes]


def test_a_worker_that_outlives_its_job_is_no_death(scan):
    frames = '  File "vec_env.py", line 124, in _worker\n    cmd, data = remote.recv()\n'
    log = f"{lines(falling(50))}Traceback (most recent call last):\n{frames}EOFError\nSaved the final model\n"
    assert scan(log).verdict == "healthy"


def test_an_evaluation_as_low_as_the_training_loss_does_not_lag(scan):
    found = scan(lines([181.9, *np.linspace(87.3, 87.06, 40)], val_loss=np.linspace(87.34, 87.14, 41)))
    assert (found.status, found.summary[:32]) == ("inconclusive", "val_loss did not clearly improve")


def test_an_old_best_is_no_reading_of_the_metric(scan):
    log = "".join(
        f"epoch {n} loss {2 / n:.3f} val_accuracy 0.{60 + n}\nEpoch {n}: val_accuracy improved from 0.{59 + n} to 0.9\n"
        for n in range(1, 12)
    )
    assert [series.name for series in run_of(scan(log)).with_role(Role.ACCURACY)] == ["val_accuracy"]


def test_a_pace_that_has_just_changed_gives_no_time_left(scan):
    def log(seconds):
        times = np.cumsum(seconds).astype(int)
        return "".join(
            f"[18:{time // 60:02}:{time % 60:02}] step {n}/900 loss {loss:.4f}\n"
            for n, (time, loss) in enumerate(zip(times, falling(60), strict=True), 1)
        )

    assert "left at its recent pace" in scan(log([10] * 60)).summary
    assert "left at" not in scan(log([10] * 55 + [40] * 5)).summary


def test_an_evaluation_that_often_leaps_and_comes_back_only_warns(scan):
    held_out = [*np.geomspace(0.9, 0.03, 30), *[0.03, 0.031, 0.029, 0.028, 0.03, 0.6] * 10]
    assert scan(lines(falling(90), val_loss=held_out)).verdict == "warning"


def test_a_nan_at_step_0_alone_is_only_noted(scan):
    assert finding(scan(lines([np.nan, *falling(50)], first=0)), "nan").severity == "info"
    assert finding(scan(lines([np.nan, *falling(50)], first=1)), "nan").severity == "warning"


def test_a_checkpoint_that_is_passed_over_is_named(scan):
    log = "".join(
        lines(falling(100) + 5 - n, first=100 * n + 1) + f"Saved checkpoint to out/checkpoint-{100 * n + 100}\n"
        for n in range(4)
    )
    found = finding(scan(log + lines([3.0] * 5 + [np.nan] * 30, first=401)), "nan")
    assert found.checkpoint == "out/checkpoint-300"
    assert "Not offered, since it was saved only shortly before the onset: out/checkpoint-400." in found.context


def test_a_few_easy_batches_show_no_gap_to_the_evaluation(scan):
    rng = np.random.default_rng(0)
    batches = [2e-4, 1e-5, 0.5, 1e-4, 2e-5, 5e-4, 4e-6, 1e-4, 3e-5, 1e-5, *rng.lognormal(-10, 2, 190)]
    log = "".join(
        f"Epoch {n // 10 + 1} batch {n % 10 + 1} loss {loss:.3e}\n"
        + f"val_loss {0.005 + n / 400:.4f}\n" * (n % 10 == 9)
        for n, loss in enumerate(batches)
    )
    causes = [cause.explanation for found in scan(log).findings for cause in found.causes]
    assert causes and "the training loss was already" not in " ".join(causes)


def test_a_reward_collapsed_after_it_was_last_near_its_best(scan):
    rewards = [7.0, 7.1] * 10 + [-100, -101] * 8 + [-360, -362] * 5
    log = "".join(f"step {n} reward {reward}\n" for n, reward in enumerate(rewards, 1))
    assert finding(scan(log), "reward-collapse").message.startswith("reward collapsed after step 20: ")


def test_a_nan_between_sparse_readings_came_by_the_next(scan):
    losses = [*falling(30), *[np.nan] * 20]
    sparse = "".join(f"step {50 * n} loss {loss}\n" for n, loss in enumerate(losses, 1))
    assert scan(sparse).summary.startswith("Loss became NaN by step 1,550 ")
    assert scan(lines(losses)).summary.startswith("Loss became NaN at step 31 ")


def test_two_jobs_that_write_one_file_are_no_spikes(scan):
    rows = [f"step {n} loss {loss:.4f}\n" for n, loss in enumerate(falling(300), 1)]
    for n in range(14):
        rows.insert(100 + 14 * n, f"step {20 + 2 * n} loss {9 - n / 10}\nstep {21 + 2 * n} loss {8.95 - n / 10}\n")
    found = scan("".join(rows))
    assert found.status == "inconclusive"
    assert "several jobs" in " ".join(finding(found, "inconclusive").context)


def test_an_exception_far_from_the_end_is_not_called_a_death(scan):
    log = lines(falling(50)) + traceback_of("KeyError: 1")
    assert scan(log).summary.startswith("The job died after step 50: ")
    assert scan(log + "Starting the next trial\n" * 300).summary.startswith("The job reported an error after step 50: ")


def test_one_error_from_two_ranks_is_one_crash(scan):
    first, second = (traceback_of(f"RuntimeError: Rank {rank} found NaN in its gradients") for rank in (2, 3))
    found = scan(lines(falling(50)) + first + lines([1.0], first=51) + second)
    assert [(crash.severity, "Rank 2" in crash.message) for crash in found.findings] == [("error", True)]


def test_spikes_after_the_largest_are_only_placed(tmp_path):
    losses = falling(600)
    losses[[200, 300, 350, 400, 450, 500]] *= (9, 8, 20, 7, 6, 5)
    report = " ".join(cli("scan", write(tmp_path, lines(losses))).stdout.split())
    assert report.count("spiked") == 1
    assert "It also happened at step 201, at step 301, at step 401 and in 2 more places." in report


def test_like_trouble_in_other_folds_is_only_placed(tmp_path):
    turned = [4, 2, 1.2, 1, 1.1, 1.2, 1.4, 1.5, 1.7, 1.8, 1.9, 2]
    log = "".join(f"Fold {n}\n{lines(np.geomspace(3, 0.1, 12) + n / 99, val_loss=turned)}" for n in (1, 2, 3, 4))
    report = " ".join(cli("scan", write(tmp_path, log)).stdout.split())
    assert "It also happened in readings 13-24 and in readings 25-36." in report


def test_a_run_with_a_warning_is_given_no_present_trend():
    losses = np.geomspace(5, 1, 400) * np.random.default_rng(0).normal(1, 0.01, 400)
    assert "still falling" in check(losses).summary
    losses[200] *= 9
    assert "still falling" not in check(losses).summary
