import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers import NAN, alarms, falling, finding, lines, steps, values, write

import loss_doctor
from loss_doctor import LossDoctorError, Monitor, pipeline
from loss_doctor.loop.means import RunningMean
from loss_doctor.model.results import run_of


def stop_of(losses, monitor=None, every=1):
    """The number of readings after which the monitor asks to stop."""
    monitor = monitor or Monitor()
    for count, loss in enumerate(losses, start=1):
        monitor.log({"loss": loss}, step=count * every)
        if monitor.should_stop:
            return count
    return None


@pytest.fixture
def checks(monkeypatch):
    """The number of readings at each judgement."""
    sizes, diagnose = [], pipeline.diagnose
    monkeypatch.setattr(pipeline, "diagnose", lambda run, *rest: sizes.append(len(run.loss)) or diagnose(run, *rest))
    return sizes


@pytest.fixture(scope="module")
def long_run():
    monitor, losses = Monitor(), falling(12_000)
    assert stop_of(losses, monitor) is None
    return monitor, losses


@pytest.mark.parametrize(
    ("rule", "fault", "patience"),
    [
        ("nan", lambda loss: NAN, 10),
        ("divergence", lambda loss: 1000 * loss, 30),
        ("zero-loss", lambda loss: 0, 51),
        ("frozen", lambda loss: 1.01, 101),
    ],
)
def test_late_trouble_stops_it_as_soon_as_the_rule_allows(long_run, rule, fault, patience):
    monitor = copy.deepcopy(long_run[0])
    for count, loss in enumerate(long_run[1][-patience:], start=1):
        assert not monitor.should_stop
        monitor.log({"loss": fault(loss)}, step=12_000 + count)
    assert monitor.should_stop
    assert alarms(monitor.diagnosis()) == [(rule, "error", 12_000)]


def test_seldom_logged_readings_are_each_judged():
    assert stop_of([*falling(7), *[NAN] * 30], every=500) == 17


def test_a_warning_never_stops_it_and_the_gate_is_obeyed(tmp_path):
    brief = [*falling(100)[:50], *[NAN] * 9, *falling(100)[59:]]
    monitor = Monitor(config=write(tmp_path, 'fail-on = "warning"', "strict.toml"))
    assert (stop_of(brief, monitor), monitor.diagnosis().verdict) == (None, "warning")
    broken = [*falling(20), *[NAN] * 20]
    assert stop_of(broken, Monitor(config=write(tmp_path, 'fail-on = "never"', "lax.toml"))) is None
    assert stop_of(broken, Monitor(ignore="nan")) is None


def test_a_rollback_takes_the_failure_back():
    monitor, losses = Monitor(), falling(100)
    assert stop_of([*losses[:63], *[NAN] * 10], monitor) == 73
    monitor.log({"loss": losses[50]}, step=51)
    assert not monitor.should_stop


def test_endless_harmless_streaks_cannot_make_it_slow_or_blind(checks, monkeypatch):
    monkeypatch.setattr("loss_doctor.loop.schedule._GROWTH", 10)
    monitor = Monitor()
    assert stop_of(np.repeat(falling(60), 60), monitor) is None
    assert len(checks) < 35
    for step in range(3601, 3611):
        monitor.log(NAN, step)
    assert monitor.should_stop


def test_asking_for_a_diagnosis_changes_no_decision():
    asked, left_alone = Monitor(), Monitor()
    for step, loss in enumerate([*falling(40), *falling(40)[-1] * 2 ** np.linspace(0.1, 9, 70)]):
        for monitor in (asked, left_alone):
            monitor.log(OnDevice(loss), step)
        if step % 7 == 0:
            assert asked.diagnosis().loss.points == step + 1
        assert asked.should_stop == left_alone.should_stop
    assert asked.should_stop


def test_once_finished_it_agrees_with_scan(scan):
    monitor, losses = Monitor(), [*falling(50).round(6), NAN]
    assert stop_of(losses, monitor) is None
    assert monitor.diagnosis().verdict == "warning"
    assert monitor.diagnosis(finished=True).findings[0].message == scan(lines(losses)).findings[0].message


def test_a_baseline_is_compared_with(tmp_path):
    monitor = Monitor(baseline=write(tmp_path, lines(falling(200))))
    stop_of(1.3 * falling(200, seed=1), monitor)
    assert finding(monitor.diagnosis(finished=True), "regression").severity == "error"


class OnDevice:
    """Acts as a tensor on a GPU."""

    is_cpu = False

    def __init__(self, value, reads=None):
        self.value, self.reads = value, [] if reads is None else reads

    def detach(self):
        return self

    def clone(self):
        return OnDevice(self.value, self.reads)

    def numel(self):
        return 1

    def __float__(self):
        self.reads.append(self.value)
        return float(self.value)


def test_a_device_is_waited_for_once_in_ten_steps():
    monitor, reused, waits = Monitor(), OnDevice(0), []
    for step, reused.value in enumerate(falling(30), start=1):
        monitor.log({"loss": reused}, step)
        waits.append(len(reused.reads))
    assert sorted(set(waits)) == [0, 10, 20, 30]
    assert values(monitor.diagnosis()) == falling(30).tolist()


def test_keys_come_and_go_and_hold_anything(capsys):
    monitor = Monitor()
    for step, loss in enumerate(falling(40), start=1):
        junk = {
            "note": "fine",
            "image": np.zeros((2, 2)),
            "none": None,
            "flag": True,
            7: object(),
            "losses": [1, 2],
            "aux_loss": np.ones(3),
        }
        monitor.log({"train": {"loss": np.array([loss])}, "big": 10**400, **junk}, np.int64(step))
        if step % 10 == 0:
            monitor.log({"val_loss": np.float32(loss)})
    found = monitor.diagnosis()
    assert (found.loss.name, steps(found), alarms(found)) == ("train.loss", list(range(1, 41)), [])
    assert {series.name: len(series) for series in run_of(found).others} == {"val_loss": 4, "big": 40}
    assert any("aux_loss" in notice for notice in found.notices)
    assert capsys.readouterr().err == ""


def test_steps_may_start_again_each_epoch():
    monitor = Monitor()
    for count, loss in enumerate([*falling(45), NAN]):
        monitor.log({"loss": loss, "epoch": count // 30}, step=count % 30)
    assert [(found.rule, found.epoch, found.step) for found in monitor.diagnosis().findings] == [("nan", 1, 15)]


@pytest.mark.parametrize(
    ("record", "clue"), [({"speed": 3.5}, "Numbers seen: speed"), ({"loss": np.ones(4)}, "not single numbers")]
)
def test_no_loss_is_said_once_and_is_not_healthy(record, clue, capsys):
    monitor = Monitor()
    for step in range(150):
        monitor.log(record, step)
    assert capsys.readouterr().err.count(clue) == 1
    for finished in (False, True):
        with pytest.raises(LossDoctorError, match=clue):
            monitor.diagnosis(finished=finished)


def test_an_error_of_ours_is_said_once_and_guarding_resumes(monkeypatch, capsys):
    monitor = Monitor()
    with monkeypatch.context() as broken:
        broken.setattr(pipeline, "diagnose", lambda *arguments: 1 / 0)
        assert stop_of([*falling(20), *[NAN] * 20], monitor) is None
    assert capsys.readouterr().err.count("lossdoctor: Training goes on") == 1
    for step in range(41, 51):
        monitor.log(NAN, step)
    assert monitor.should_stop


def test_it_can_be_saved_with_a_checkpoint():
    monitor = Monitor()
    stop_of([*falling(30), *[NAN] * 5], monitor)
    restored = pickle.loads(pickle.dumps(monitor))
    for step in range(36, 41):
        restored.log(NAN, step)
    assert (restored.should_stop, monitor.should_stop) == (True, False)


@pytest.mark.parametrize("options", [{"ignore": "nna"}, {"config": "missing.toml"}, {"baseline": "missing.log"}])
def test_a_bad_option_is_refused_before_training(options):
    with pytest.raises(LossDoctorError):
        Monitor(**options)


def test_a_float32_mean_is_undone_through_a_long_epoch():
    losses = np.float32([*falling(60_000, noise=0.3), *[0] * 100])
    counts = np.arange(1, len(losses) + 1)
    means, undone, last = np.cumsum(losses) / np.float32(counts), RunningMean(), 0
    got, wanted = [], []
    for count, mean in enumerate(means.tolist(), start=1):
        if (value := undone.since_last(mean, count, count)) is not None:
            got.append(value)
            wanted.append(sum(losses[last:count].tolist()) / (count - last))
            last = count
    assert np.allclose(got, wanted, rtol=0.01, atol=0)
    assert got[-10:] == [0] * 10


def test_check_judges_other_series_as_scan_does(scan):
    losses = falling(200).round(6)
    held_out = [None if n % 10 else 1.5 + abs(n - 80) / 100 for n in range(200)]
    checked = loss_doctor.check(losses, range(1, 201), series={"val_loss": iter(held_out), "unused": [None] * 200})
    assert (
        finding(checked, "overfitting").message
        == finding(scan(lines(losses, val_loss=held_out)), "overfitting").message
    )
    assert alarms(loss_doctor.check([*losses, 0, 0], series={"grad_norm": np.append(losses, [NAN, NAN])}))[0] == (
        "nan",
        "error",
        200,
    )


@pytest.mark.parametrize(
    "series", [{"a": [1]}, {"a": [1, "x"]}, {"a": 3}, {"a": "12"}, {"loss": [1, 2]}, {3: [1, 2]}, [[1, 2]]]
)
def test_check_refuses_series_that_do_not_fit(series):
    with pytest.raises(LossDoctorError):
        loss_doctor.check([2, 1], series=series)


def test_no_framework_is_imported_and_a_missing_one_is_named():
    code = """
import sys, loss_doctor.callbacks
loss_doctor.Monitor().log(1.0)
frameworks = {"torch", "transformers", "lightning", "pytorch_lightning", "keras"}
print(sorted(frameworks & set(sys.modules)))
sys.modules |= dict.fromkeys(frameworks)
for name in loss_doctor.callbacks.__all__:
    try:
        getattr(loss_doctor.callbacks, name)
    except ImportError as error:
        print(str(error).partition(",")[0])
"""
    said = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert said == ["[]", *(f"This callback needs {name}" for name in ("keras", "lightning", "transformers"))]
