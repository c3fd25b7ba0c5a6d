"""How a job ended, and what a refusal may claim."""

import re
import shlex

import pytest
from helpers import NAN, cli, falling, finding, lines, traceback_of, write

from loss_doctor import LossDoctorError

LOSSES = falling(40)
GOOD = lines(LOSSES)
ERROR = traceback_of("KeyError: 'ids'")
FRAMES = "".join(f"frame #{n}: <unknown function> + 0x1a2b (0x7f0000001a2b in /lib/a.so)\n" for n in range(6))
DEBUGGER = traceback_of("bdb.BdbQuit")


def counting(unit, reached):
    return "".join(f"{unit} {n}/40 loss {LOSSES[n - 1]:.4f}\n" for n in range(1, reached + 1))


def bar(title, unit="it", last=10):
    return "".join(f"\r{title}{n}0%|##  | {n}/10 [00:01<00:01, 9.0{unit}/s]" for n in range(last + 1)) + "\n"


@pytest.mark.parametrize("unit", ["step", "epoch"])
@pytest.mark.parametrize(
    ("reached", "ending", "status"),
    [
        (40, ERROR + "Training complete\n", "healthy"),
        (20, ERROR + "Training complete\n", "failed"),
        (40, ERROR, "failed"),
        (40, "ERROR: no data\n", "healthy"),
        (20, "ERROR: no data\n", "failed"),
        (40, DEBUGGER, "healthy"),
        (20, DEBUGGER, "failed"),
        (20, traceback_of("KeyboardInterrupt"), "incomplete"),
        (20, "", "incomplete"),
    ],
)
def test_steps_and_epochs_end_alike(scan, unit, reached, ending, status):
    assert scan(counting(unit, reached) + ending).status == status


def test_an_epoch_is_not_over_when_it_begins(scan):
    batches = [f"Epoch {1 + n // 10}/4 batch {1 + n % 10}/10 loss {x:.4f}\n" for n, x in enumerate(LOSSES)]
    assert [scan("".join(batches[:end]) + "ERROR: no data\n").verdict for end in (33, 40)] == ["failed", "healthy"]


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [
        ("[W301 10:00:00.1 Store.cpp:9] recv failed\nException raised from recv at a.hpp:1\n" + FRAMES, "healthy"),
        ("WARN Upload failed\njava.io.IOException: closed\n\tat a.B.send(B.java:12)\n", "healthy"),
        ("W0301 10:00:00.1 7 a.py:8] " + ERROR.replace("\nKey", "\nW0301 10:00:00.1 7 a.py:8] Key"), "healthy"),
        ("Exception ignored in: <a>\n" + ERROR + "\nDuring handling of the above exception:\n\n" + ERROR, "healthy"),
        ("UserWarning: slow\n" + ERROR, "failed"),
        ("[W301 10:00:00.1 Store.cpp:9] slow\na\nb\nc\n" + FRAMES, "failed"),
        ("error: *** STEP 7.0 ON n1 FAILED (non-zero exit code or other failure mode) ***\n", "failed"),
    ],
    ids=range(7),
)
def test_a_trace_inside_a_warning_is_no_death(scan, ending, verdict):
    assert scan(GOOD + ending).verdict == verdict


@pytest.mark.parametrize("between", [lines([9.5]), "Loading dataset\n"], ids=["a step", "set-up"])
def test_the_last_attempts_error_is_the_one_reported(scan, between):
    diagnosis = scan(traceback_of("AttributeError: old") + between + ERROR + "Killing subprocess 7\n")
    assert ["KeyError" in found.message for found in diagnosis.findings if found.severity == "error"] == [True]


@pytest.mark.parametrize(
    "other_work",
    [
        bar("Map (num_proc=2): "),
        bar("Downloading shards: "),
        bar("model.safetensors: ", "MB"),
        "".join(f"[{n}/9] c++ -O3 -c kernel_{n}.cpp\n" for n in range(1, 10)),
    ],
    ids=range(4),
)
def test_other_work_is_not_training(scan, other_work):
    assert finding(scan(other_work + ERROR), "crash").step is None
    assert scan(ERROR + other_work).verdict == "failed"


def test_a_bar_counts_its_steps_and_not_its_draws(scan):
    assert scan(ERROR + bar("") + "".join(f"{{'loss': {x}, 'epoch': 0.5}}\n" for x in (2.5, 2.0))).verdict == "healthy"


def test_never_started_needs_a_trainer(scan):
    assert finding(scan(bar("", last=0) + "NCCL INFO Connected all rings\n"), "never-started").severity == "error"
    loading = "number of parameters: 9\nLoading checkpoint shards\n"
    assert scan(loading + "Creating the optimizer\n").verdict == "failed"
    for text in (loading + "Answered 40 prompts\n", "100%|####| 10/10 [00:01<00:00, 9.0it/s]\n"):
        with pytest.raises(LossDoctorError, match="no sign of trouble"):
            scan(text)


def test_explain_shows_the_ending(tmp_path):
    shown = cli("export", "--explain", write(tmp_path, counting("step", 20) + ERROR)).stdout
    assert "the ending: died" in shown and "progress: short of its stated length" in shown


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("wandb: batch loss nan\n" * 9, "a loss stands beside NaN or infinity 9 times, first on line 1"),
        (ERROR + bar(""), "it holds 1 traceback, on line 1"),
        ("".join(f"it {n} phi {10.0 ** (4 * n):.3e} psi 0.{n}\n" for n in range(12)), "phi runs to NaN or past 1e30"),
        (bar("", last=0) + traceback_of("KeyboardInterrupt"), "interrupted"),
    ],
    ids=range(4),
)
def test_a_refusal_says_what_it_saw_alone_and_in_a_folder(scan, tmp_path, text, seen):
    with pytest.raises(LossDoctorError, match=re.escape(seen)):
        scan(text)
    write(tmp_path, GOOD, "good.log")
    assert seen in " ".join(cli("scan", tmp_path).stdout.split())


def test_a_refusal_suggests_the_option_that_works(tmp_path):
    log = write(tmp_path, "".join(f"it {n} my gap: {x:.4f} phi: {2 * x:.4f}\n" for n, x in enumerate(LOSSES)))
    option = re.search("add (--loss .*?);", " ".join(cli("scan", log).stderr.split()))[1]
    assert cli("scan", log, *shlex.split(option)).returncode == 0


def test_a_metric_does_not_clear_a_log_whose_unread_loss_is_nan(scan):
    text = "".join(f"epoch {n} val_acc {0.95 - x / 6:.3f}\n" for n, x in enumerate(LOSSES))
    assert (scan(text).status, scan(text + "wandb: loss nan\n").status) == ("healthy", "inconclusive")


@pytest.mark.parametrize(
    ("form", "name"),
    [("epoch {} train acc: 0.3 validation acc: 0.2 loss {}", "loss"), ("step {} S2S Loss {} lr 0.1", "S2S Loss")],
)
def test_a_neighbour_or_a_digit_does_not_change_a_name(scan, form, name):
    diagnosis = scan("".join(form.format(n, x) + "\n" for n, x in enumerate([*LOSSES, NAN, NAN])))
    assert (diagnosis.loss.name, finding(diagnosis, "nan").severity) == (name, "error")


def test_a_loss_that_keeps_leaping_far_above_its_first_reading(scan):
    losses = [2.1 if n % 4 == 0 else 300 + 90 * (n % 7) for n in range(130)]
    assert finding(scan(lines(losses)), "divergence").index == 1


@pytest.mark.parametrize(("accuracy", "status"), [(0.12, "inconclusive"), (0.6, "healthy")])
def test_a_small_fall_beside_a_low_accuracy_shows_no_health(scan, accuracy, status):
    losses = 2.9 + falling(100) / 20
    assert scan(lines(losses, val_acc=accuracy - losses / 100)).status == status
