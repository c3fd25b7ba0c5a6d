"""Good runs that look, in one way each, like broken ones."""

import numpy as np
import pytest
from helpers import alarms, falling, lines, scan_one, traceback_of, write

from loss_doctor.model.series import Role

GOOD = lines(falling())


def verdict(tmp_path, text):
    return scan_one(write(tmp_path, text)).verdict


def test_ctrl_c_echoed_onto_a_traceback(tmp_path):
    assert verdict(tmp_path, GOOD + "^CTraceback (most recent call last):\n") == "healthy"


@pytest.mark.parametrize(("announced", "expected"), [(2, "healthy"), (1, "failed")])
def test_threads_whose_tracebacks_overlap(tmp_path, announced, expected):
    head, *frames, error = traceback_of("OSError: handle is closed").splitlines(keepends=True)
    text = "Exception in thread Thread-1:\n" * announced + head * 2 + "".join(frames * 2) + error * 2
    assert verdict(tmp_path, GOOD + text) == expected


@pytest.mark.parametrize(("extra", "expected"), [("", "healthy"), (", 'accuracy': 0.1", "failed")])
def test_a_language_model_may_end_near_ln_10(tmp_path, extra, expected):
    losses = 2.31 + 0.3 * np.exp(-np.arange(300) / 5) + np.random.default_rng(0).normal(0, 0.02, 300)
    records = (
        f"{{'loss': {x:.4f}, 'learning_rate': 1e-05{extra}, 'epoch': {n / 300:.3f}}}\n" for n, x in enumerate(losses, 1)
    )
    assert verdict(tmp_path, "".join(records)) == expected


@pytest.mark.parametrize(
    ("later", "expected"),
    [(["still waiting, 5 ranks", "still waiting, 6 ranks"], "failed"), (["Model: net", "Using 4 workers"], "warning")],
)
def test_a_later_job_in_the_same_file_is_no_proof_of_a_hang(tmp_path, later, expected):
    rows = (f"2026-01-05 10:{n // 60:02}:{n % 60:02} {line}" for n, line in enumerate(GOOD.splitlines(keepends=True)))
    assert verdict(tmp_path, "".join(rows) + "".join(f"2026-01-05 19:00:00 {line}\n" for line in later)) == expected


def test_a_loss_that_runs_away_below_zero(tmp_path):
    losses = [*falling(50), *-(20.0 ** np.arange(2, 12))]
    assert alarms(scan_one(write(tmp_path, lines(losses)))) == [("divergence", "error", 50)]


def test_a_running_mean_is_known_by_its_behaviour(tmp_path):
    batches = np.random.default_rng(3).gamma(1.0, 1 + np.exp(-np.arange(600) / 80)).reshape(6, 100)
    means = batches.cumsum(axis=1) / np.arange(1, 101)
    rows = (
        f"epoch {e} batch {n} average loss so far is {x:.4f}\n"
        for e, row in enumerate(means)
        for n, x in enumerate(row, 1)
    )
    run = scan_one(write(tmp_path, "".join(rows)))
    assert (run.loss.points, alarms(run), "running-mean" in run._run.facts) == (600, [], True)


@pytest.mark.parametrize(("rate", "expected"), [("0.0000", "healthy"), ("0.0", "failed")])
def test_a_small_rate_that_prints_as_zero(tmp_path, rate, expected):
    losses = np.random.default_rng(0).lognormal(0, 0.3, 40)
    assert verdict(tmp_path, lines(losses).replace("\n", f" | lr {rate}\n")) == expected


def test_fits_that_count_epochs_are_not_one_long_run(tmp_path):
    fits = (falling(30, seed=seed) * scale for seed, scale in enumerate((1, 0.2, 1.1, 0.2, 0.25, 0.1)))
    text = "".join(f"epoch {n} loss {x:.4f}\n" for fit in fits for n, x in enumerate(fit))
    run = scan_one(write(tmp_path, text))
    assert (alarms(run), run._run.loss.epoch) == ([], None)


@pytest.mark.parametrize("window", ["(100)", "(last 100)", "(100 episodes)"])
def test_the_window_of_a_mean_is_not_its_value(tmp_path, window):
    text = "".join(f"step {n} | loss 0.5 | mean reward {window}: {n / 8:.3f}\n" for n in range(1, 30))
    assert scan_one(write(tmp_path, text))._run.first(Role.REWARD).value[:2].tolist() == [0.125, 0.25]


@pytest.mark.parametrize(("last_evaluation", "expected"), [(0.5, "warning"), (3, "failed")])
def test_a_rise_beside_an_evaluation_at_its_best(tmp_path, last_evaluation, expected):
    losses = np.append(falling(200), falling(200)[-100:] * 3)
    evaluations = np.append(np.linspace(2, 1, 200), np.linspace(1, last_evaluation, 100))
    assert (
        verdict(tmp_path, lines(losses, val_loss=[None if n % 10 else x for n, x in enumerate(evaluations)]))
        == expected
    )


def test_an_evaluation_from_the_start_shows_no_leak(tmp_path):
    assert (
        verdict(tmp_path, lines(np.geomspace(1, 1e-30, 100) + 1e-4 * falling(100), val_loss=[0.95, *[None] * 99]))
        == "healthy"
    )


@pytest.mark.parametrize(("seconds", "points", "notices"), [(100, 60, 0), (0, 10, 1)])
def test_readings_of_one_step_that_come_minutes_apart_are_no_ranks(tmp_path, seconds, points, notices):
    times = (n * seconds + n // 6 for n in range(60))
    rows = zip(times, range(60), falling(60), strict=True)
    text = "".join(
        f"2026-01-05 {t // 3600:02}:{t // 60 % 60:02}:{t % 60:02} iter {n // 6} loss {x:.4f}\n" for t, n, x in rows
    )
    run = scan_one(write(tmp_path, text))
    assert (run.loss.points, len(run.notices)) == (points, notices)


def test_a_mean_over_a_window_that_holds_one_batch(tmp_path):
    places = [(epoch, batch) for epoch in range(1, 6) for batch in range(1, 1000, 100)]
    rows = zip(places, falling(50), strict=True)
    text = "".join(f"[{e}, {n}] train_loss: {x / 100 if n == 1 else x:.3f}\n" for (e, n), x in rows)
    run = scan_one(write(tmp_path, text))
    assert (alarms(run), run.loss.first, run._run.loss.value[0]) == ([], 0.05, pytest.approx(5))


def test_a_line_that_was_also_printed_long_ago_is_no_heartbeat(tmp_path):
    stamped = "".join(f"2026-01-05 10:00:{n:02} {line}" for n, line in enumerate(lines(falling(40)).splitlines(True)))
    text = (
        "2026-01-05 09:58:00 Reading the settings\n2026-01-05 09:59:00 Loaded the encoder\n"
        + stamped
        + "2026-01-05 10:01:00 Bye\n2026-01-05 19:00:00 Loaded the encoder\n"
    )
    assert verdict(tmp_path, text) == "warning"


@pytest.mark.parametrize(("level", "fails"), [(300, False), (3e8, True)])
def test_a_critics_loss_grows_with_the_returns_it_expects(tmp_path, level, fails):
    critic = np.append([0.5, 1], level * np.random.default_rng(0).lognormal(0, 0.1, 60))
    text = "".join(f"step {n} critic_loss {x:.3f} actor_loss {-n}.5\n" for n, x in enumerate(critic))
    assert (scan_one(write(tmp_path, text), loss="critic_loss").verdict == "failed") == fails


OVERFITTED = np.append(np.linspace(11, 4, 25), np.linspace(4, 13, 35))


@pytest.mark.parametrize("line", ["epoch {0} val_loss {1:.3f}\n", "*** Eval results ***\nf1: 0.8 - loss: {1:.3f}\n"])
def test_a_held_out_loss_alone_may_only_be_overfitting(scan, line):
    diagnosis = scan("".join(line.format(*row) for row in enumerate(OVERFITTED)))
    assert (diagnosis.verdict, diagnosis.findings[0].causes[0].name) == ("warning", "only-held-out")
    assert "Found no training loss" in diagnosis.notices[0]


def test_the_same_rise_of_a_training_loss_and_a_jump_of_a_held_out_one_fail(scan):
    jump = [*OVERFITTED[:25], *[90] * 25]
    assert scan(lines(OVERFITTED)).verdict == "failed"
    assert scan("".join(f"epoch {n} val_loss {loss:.3f}\n" for n, loss in enumerate(jump))).verdict == "failed"


@pytest.mark.parametrize(("peak", "expected"), [(0.0003, []), (0.0009, [("spike", "warning", 200)])])
def test_one_unit_of_the_last_digit_is_no_spike(scan, peak, expected):
    losses = [0.0052, 0.0006, 0.0004, *[0.0003] * 9, *[0.0002] * 188, peak, peak, *[0.0002] * 98]
    assert alarms(scan("".join(f"epoch {n} loss {loss:.4f}\n" for n, loss in enumerate(losses)))) == expected


def test_a_huge_start_that_drops_to_a_large_loss_is_no_collapse(scan):
    def rules(scale):
        losses = scale * np.append(np.random.default_rng(0).normal(800, 8, 30), falling(300) / 5)
        return [rule for rule, *_ in alarms(scan(lines(losses)))]

    assert "zero-loss" in rules(0.005)
    assert "zero-loss" not in rules(100)
