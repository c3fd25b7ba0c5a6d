import pytest
from helpers import NAN, alarms, falling, lines, steps, values

from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role

LOSSES = falling(30).round(4).tolist()


def bar(count, total, postfix="", title=""):
    return f"\r{title}{100 * count // total:3}%|██   | {count}/{total} [00:01<00:09,  9.00it/s{postfix}]"


def test_a_bar_that_first_shows_the_previous_loss(scan):
    losses, text, shown = [*LOSSES[:27], NAN, NAN, NAN], "", ""
    for n, loss in enumerate(losses):
        title = f"Epoch {n // 10}: "
        text += bar(0, 10, shown, title) * 2 * (n % 10 == 0) + bar(n % 10 + 1, 10, shown, title)
        shown = f", loss={loss}"
        text += bar(n % 10 + 1, 10, shown, title)
    diagnosis = scan(text)
    assert values(diagnosis) == pytest.approx(losses, nan_ok=True)
    assert [(f.rule, f.epoch, f.step) for f in diagnosis.findings] == [("nan", 2, 8)]


def test_a_bar_whose_loss_is_refreshed_less_often_than_it_moves(scan):
    assert values(scan("".join(bar(n + 1, 300, f", loss={LOSSES[n // 10]}") for n in range(300)))) == LOSSES


def test_backspaces_and_text_glued_to_a_bar(scan):
    frames = (f"{n + 1}/30 [==>.......] - ETA: 1s - loss: {loss}" + "\b" * 50 for n, loss in enumerate(LOSSES))
    assert values(scan("".join(frames) + "Batch 30: done\n")) == LOSSES


@pytest.mark.parametrize("prefix", ["[rank{}]: ", ""])
def test_ranks_that_repeat_a_line(scan, prefix):
    text = "".join(
        f"{prefix.format(rank)}step {n} loss {loss + rank / 100}\n"
        for n, loss in enumerate(LOSSES)
        for rank in range(4)
    )
    assert values(scan(text)) == LOSSES


def test_ranks_that_interleave(scan):
    order = [n + offset for n in range(0, 30, 2) for offset in (0, 1, 0, 1)]
    diagnosis = scan("".join(f"step {n} loss {LOSSES[n]}\n" for n in order))
    assert (values(diagnosis), diagnosis.findings) == (LOSSES, ())


def test_nan_on_another_rank_counts(scan):
    rows = (
        f"[rank0]: step {n} loss {loss}\n[rank1]: step {n} loss {NAN if n > 19 else loss}\n"
        for n, loss in enumerate(LOSSES)
    )
    assert alarms(scan("".join(rows))) == [("nan", "error", 20)]


def test_equal_readings_with_no_step_are_echoes_only_if_regular(scan):
    assert values(scan("".join(f"loss: {loss}\n" * 2 for loss in LOSSES))) == LOSSES
    assert scan("loss: 2.5\n" * 30).loss.points == 30


@pytest.mark.parametrize("burst", [1, 7, 30])
def test_hugging_face_steps_survive_buffering(scan, burst):
    text, held = "", ""
    for n, loss in enumerate(LOSSES, start=1):
        text += bar(25 * n - 3, 750) + "\r    \r" + bar(25 * n, 750)
        held += f"{{'loss': {loss}, 'learning_rate': 1e-05, 'epoch': {n / 300:.2f}}}\n"
        if n % burst == 0 or n == 30:
            text, held = text + held + bar(1, 2) + "\n", ""
    assert steps(scan(text)) == list(range(25, 751, 25))


def test_epoch_summaries_of_the_same_name_are_no_readings(scan):
    rows = (
        f"epoch {n // 10} batch {n % 10} loss {loss}\n" + f"epoch {n // 10} loss 9\n" * (n % 10 == 9)
        for n, loss in enumerate(LOSSES)
    )
    diagnosis = scan("".join(rows))
    assert (values(diagnosis), diagnosis.findings) == (LOSSES, ())


def test_a_validation_loop_in_the_same_shape_is_left_out_and_said_so(scan):
    rows = (
        f"[{n % 10 + 1}/10] loss {loss}\n" + "[1/2] loss 9.0\n[2/2] loss 8.0\n" * (n % 10 == 9)
        for n, loss in enumerate(LOSSES)
    )
    diagnosis = scan("".join(rows))
    assert (values(diagnosis), diagnosis.notices) == (
        LOSSES,
        ("Took 6 values of loss, in a loop of their own, for an evaluation's.",),
    )


def test_an_evaluation_announced_on_the_line_before(scan):
    diagnosis = scan(
        "".join(f"epoch {n} loss {loss}\nEvaluating ...\nepoch {n} loss 7.{n}\n" for n, loss in enumerate(LOSSES))
    )
    assert (values(diagnosis), len(run_of(diagnosis).first(Role.EVAL_LOSS))) == (LOSSES, 30)
    assert values(scan("".join(f"epoch {n} loss {loss}\nEvaluating ...\n" for n, loss in enumerate(LOSSES)))) == LOSSES


def test_folds_are_restarts_and_not_epochs(scan):
    fold = "".join(f"[{n + 1}/30] loss {{}}\n" for n in range(30))
    diagnosis = scan(fold.format(*LOSSES) + fold.format(*(loss + 2 for loss in LOSSES)))
    assert [(finding.rule, finding.index) for finding in diagnosis.findings] == [("restart", 30)]


def test_a_counter_that_cycles_while_the_loss_carries_on_is_epochs(scan):
    diagnosis = scan("".join(f"step {n % 20} loss {loss}\n" for n, loss in enumerate(falling(100))))
    assert not [finding for finding in diagnosis.findings if finding.rule == "restart"]


def test_an_unclear_choice_is_said(scan):
    text = lines(LOSSES, g_loss=LOSSES, d_loss=LOSSES[::-1])
    assert scan(text).notices == ()
    (notice,) = scan(text.replace("| loss", "| acc")).notices
    assert notice == "Took g_loss as the training loss. The log also has d_loss. Choose with --loss NAME."
    assert values(scan(text, loss="d_loss")) == LOSSES[::-1]
