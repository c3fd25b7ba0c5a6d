"""What a cause quotes as its evidence is in the log, and of this training."""

import numpy as np
import pytest
from helpers import falling, finding, lines, traceback_of

from loss_doctor.model.series import Role


def test_a_steady_climb_announces_a_nan(scan):
    found = scan(
        lines([*np.linspace(80, 900, 30), *[np.nan] * 10]), ignore=["divergence", "level-shift", "no-learning"]
    )
    assert "sudden-nan" not in [cause.name for cause in finding(found, "nan").causes]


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


def test_any_held_out_metric_that_improves_puts_memorising_in_doubt(scan):
    turned = [4, 2, 1.2, 1, 1.1, 1.2, 1.4, 1.5, 1.7, 1.8, 1.9, 2]

    def cause(**more):
        log = lines(np.geomspace(3, 0.1, 12), val_loss=turned, val_acc=[0.3, 0.5, *[0.7] * 10], **more)
        return finding(scan(log), "overfitting").causes[0]

    assert not cause().suspected
    assert cause(test_dice=np.linspace(0.3, 0.9, 12)).suspected


def test_a_default_in_the_printed_script_is_not_the_learning_rate(scan):
    script = "import torch\nimport os\nopt = Muon(params, lr=0.5)\nclass Net(nn.Module):\n"
    found = finding(scan(script + lines([*falling(50), *np.geomspace(1, 1e4, 30)])), "divergence")
    assert "0.5" not in " ".join(cause.explanation for cause in found.causes)


def test_the_learning_rate_at_a_nan_is_that_of_its_own_step(scan):
    log = lines([2.0, *[np.nan] * 40], lr=[4e-7 * n for n in range(1, 42)])
    assert "had only reached 8e-07" in " ".join(finding(scan(log), "nan").context)


def test_a_norm_that_is_printed_only_when_it_is_nan_does_not_show_that_no_backward_pass_works(scan):
    log = lines(falling(8)) + "grad norm is nan. Skipping.\n" * 30 + lines([1.0], first=9) + "grad norm is nan.\n" * 9
    assert "backward-nan" not in [cause.name for found in scan(log).findings for cause in found.causes]


def test_an_earlier_errors_frames_say_nothing_of_the_last(scan):
    earlier = 'Traceback (most recent call last):\n  File "a.py", line 9, in evaluate\nKeyError: 1\n'
    log = lines(falling(20)) + earlier + lines(falling(40)) + traceback_of("RuntimeError: CUDA out of memory.")
    assert "evaluation-memory" not in [cause.name for found in scan(log).findings for cause in found.causes]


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


def test_an_evaluation_that_doubled_did_not_hold_steady(scan):
    losses = [*falling(40), *np.geomspace(50, 900, 20)]
    found = scan(lines(losses, val_loss=[*falling(40), *np.linspace(1, 1.9, 20)]))
    assert "did not rise" not in " ".join(cause.explanation for cause in finding(found, "divergence").causes)


def test_a_later_round_that_opens_with_nan_had_sound_readings_before_it(scan):
    def fit(losses):
        return "".join(f"Epoch: {n}| KD Loss: {loss / 2}\nEpoch: {n}| Loss: {loss}\n" for n, loss in enumerate(losses))

    found = scan("".join(fit(falling(8, seed=seed)) for seed in range(4)) + fit([np.nan] * 8))
    (nan,) = (alarm for alarm in found.findings if alarm.rule == "nan")
    assert "nan-from-the-start" not in [cause.name for cause in nan.causes]


def test_terms_that_are_no_longer_logged_did_not_hold(scan):
    early = lines(falling(40), reg_loss=falling(40) / 3, cls_loss=falling(40) / 2)
    causes = finding(scan(early + lines(np.geomspace(9, 90, 20), first=41)), "divergence").causes
    assert "term-reweighted" not in [cause.name for cause in causes]


def test_a_pattern_in_the_loss_alone_does_not_prove_sorted_data(scan):
    log = "".join(
        f"Epoch {n // 8} batch {n % 8} loss {900 / 2 ** (n % 8) * 0.999**n:.3f} acc 0.6{n % 5}\n"
        + f"val_loss {9 / n**0.5:.3f}\n" * (n % 8 == 7)
        for n in range(8, 400)
    )
    first = finding(scan(log), "data-order").causes[0]
    assert (first.name, first.suspected) == ("data-not-shuffled", True)


def test_an_accuracy_that_never_moves_shows_no_second_softmax(scan):
    found = scan(lines(2.25 + 0.315 * 0.8 ** np.arange(60) + np.arange(60) % 2 / 999, accuracy=[0.4816] * 60))
    assert "softmax" not in repr(found.findings)


def test_a_gradual_rise_does_not_prove_that_the_data_changed(scan):
    smooth = falling(400, noise=0.001)
    losses = falling(400) * np.append(np.ones(250), np.linspace(1, 1.4, 150))
    diagnosis = scan(lines(losses, val_loss=[None if n % 20 else smooth[n] for n in range(400)]))
    assert all(cause.suspected for cause in finding(diagnosis, "level-shift").causes)


def test_a_first_loss_gives_no_number_of_classes_for_a_language_model(scan):
    losses = 1.68 + 0.4 * np.exp(-np.arange(50) / 3)
    accuracy = 2.274 - losses
    for name, is_named in (("accuracy", True), ("mean_token_accuracy", False)):
        found = scan(lines(losses, **{name: accuracy}))
        assert any(cause.name == "softmax-twice" for one in found.findings for cause in one.causes) == is_named


def test_the_first_loss_of_a_trained_model_gives_no_number_of_classes(scan):
    def causes(first_accuracy):
        losses = 1.35 + 0.38 * np.exp(-np.arange(60) / 8)
        accuracy = 0.725 - (0.725 - first_accuracy) * np.exp(-np.arange(60) / 8)
        return [cause.name for found in scan(lines(losses, acc=accuracy)).findings for cause in found.causes]

    assert "softmax-twice" in causes(0.2)
    assert "softmax-twice" not in causes(0.57)


def test_a_loss_that_falls_shows_that_some_backward_passes_work(scan):
    def causes(losses):
        found = scan(lines(losses, grad_norm=np.full(60, np.nan)))
        return [cause.name for one in found.findings for cause in one.causes]

    assert "backward-nan" in causes(np.random.default_rng(0).normal(2.3, 0.01, 60))
    assert "backward-nan" in causes([2.3] + [0] * 59)
    assert "backward-nan" not in causes(falling(60))


@pytest.mark.parametrize(("first_accuracy", "is_likely"), [(0.62, True), (0.72, False)])
def test_a_second_softmax_is_likely_only_where_the_first_loss_shows_the_classes(scan, first_accuracy, is_likely):
    accuracy = 0.97 - (0.97 - first_accuracy) * 0.8 ** np.arange(60)
    (cause, *_) = finding(scan(lines(np.log(np.e + 1) - accuracy, accuracy=accuracy)), "implausible-loss").causes
    assert (cause.name, cause.suspected) == ("softmax-twice", not is_likely)


@pytest.mark.parametrize(("best_score", "is_likely"), [(0.8, True), (0.02, False)])
def test_a_model_that_never_scored_did_not_likely_overfit(scan, best_score, is_likely):
    turns = np.append(np.linspace(3, 2, 20), np.linspace(2, 2.8, 40))
    score = best_score * (3.2 - turns) / 1.2
    found = finding(scan(lines(np.geomspace(3, 0.3, 60), val_loss=turns, val_f1=score)), "overfitting")
    assert [cause.explanation.split(". ")[0] for cause in found.causes if not cause.suspected] == [
        "val_loss had improved from 3 to 2 before it turned"
    ] * is_likely


def test_a_cause_quotes_the_same_best_evaluation_as_its_finding(scan):
    turns = np.concatenate((np.linspace(3, 2, 20), np.linspace(2.02, 2.3, 20), [1.98], np.linspace(2.3, 2.9, 39)))
    found = finding(scan(lines(np.geomspace(3, 0.3, 80), val_loss=turns, val_f1=(3.2 - turns) / 1.5)), "overfitting")
    assert "rose from 1.98 " in found.message
    assert "from 3 to 1.98 before" in found.causes[0].explanation


def causes_of(diagnosis):
    return {(cause.name, cause.suspected) for found in diagnosis.findings for cause in found.causes}


@pytest.mark.parametrize("is_announced_there", [True, False])
def test_lost_weights_are_likely_only_at_the_resume_that_is_announced(scan, is_announced_there):
    word, losses = "Resuming from checkpoint\n", falling()
    early, late = ("", word) if is_announced_there else (word, "")
    log = lines(losses[:100]) + early + lines(losses[100:300], first=101) + late + lines(4.7 * losses[290:], first=291)
    assert ("resumed-without-weights", not is_announced_there) in causes_of(scan(log))


@pytest.mark.parametrize("word", ["Resuming from checkpoint\n", ""])
def test_a_lost_schedule_is_likely_only_at_a_resume_that_is_announced(scan, word):
    losses, decay = falling(), np.linspace(1e-3, 1e-5, 400)
    diagnosis = scan(lines(losses[:300], lr=decay) + word + lines(losses[280:], first=281, lr=decay))
    assert finding(diagnosis, "schedule").message.startswith("At the resume" if word else "Where the counter goes back")
    assert causes_of(diagnosis) == {("resumed-without-state", not word)}


def test_the_settings_in_a_path_are_no_learning_rate(scan):
    saves = "".join(f"Log dir: /runs/batch.256_lr.0.001_patience.5000_start_epoch.{n}999/log\n" for n in range(30))
    assert scan(lines(falling(30)) + saves)._run.first(Role.LEARNING_RATE) is None


@pytest.mark.parametrize(("late_accuracy", "is_suspected"), [(0.925, True), (0.91, False)])
def test_memorising_is_not_likely_beside_a_score_that_went_on_to_improve(scan, late_accuracy, is_suspected):
    turns = np.append(np.linspace(1.6, 0.6, 15), np.linspace(0.61, 1.0, 25))
    accuracy = np.append(np.linspace(0.5, 0.92, 15), np.linspace(0.92, late_accuracy, 25))
    log = lines(np.geomspace(1.5, 0.02, 40), val_loss=turns, val_acc=accuracy).replace("step", "epoch")
    assert causes_of(scan(log)) == {("memorising", is_suspected)}


@pytest.mark.parametrize("is_trainer", [True, False])
def test_trainer_is_only_suspected_of_keeping_its_gradients(scan, is_trainer):
    closing = ", 'learning_rate': 1e-05}" if is_trainer else "}"
    log = "".join(f"{{'loss': {loss}, 'grad_norm': {(n + 1) ** 0.9}{closing}\n" for n, loss in enumerate(falling(60)))
    assert causes_of(scan(log)) == {("gradients-not-zeroed", is_trainer)}


def test_one_reading_near_0_does_not_move_the_onset_of_a_runaway(scan):
    losses = np.append(falling(20), -np.geomspace(100, 1e9, 60))
    losses[50] = -0.05
    assert "and -100 at step 21, and reached -1e+09" in finding(scan(lines(losses)), "divergence").message
