"""Console text inside another format."""

import json

import pytest
from helpers import (
    NAN,
    alarms,
    falling,
    finding,
    lines,
    notebook,
    printed,
    steps,
    traceback_of,
    values,
    wandb_console,
    wandb_file,
    wandb_row,
)

from loss_doctor import LossDoctorError

LOSSES = falling(20).round(4).tolist()


def test_a_notebooks_prints(scan):
    diagnosis = scan(notebook([printed(lines(LOSSES)[:99]), printed(lines(LOSSES)[99:] + "step 21 | loss nan\n")]))
    assert (diagnosis.format, alarms(diagnosis)) == ("notebook", [("nan", "error", 20)])
    assert [(quote.text, quote.line) for quote in diagnosis.findings[0].evidence][-1] == ("step 21 | loss nan", None)


def test_the_trainers_table_in_a_notebook(scan):
    rows = [("Step", "Training Loss", "Validation Loss"), (5, "No log", 9.5)]
    rows += [(10 * n, loss, 9.5) for n, loss in enumerate(LOSSES, start=1)]
    page = "<div><progress value='9'></progress></div><table>" + "".join(
        "<tr>\n" + "".join(f"<td>{cell}</td>\n" for cell in row) + "</tr>" for row in rows
    )
    diagnosis = scan(
        notebook([{"output_type": "display_data", "data": {"text/html": [page], "text/plain": ["<HTML>"]}}])
    )
    assert (values(diagnosis), steps(diagnosis)[-1]) == (LOSSES, 200)


def test_a_notebooks_error_is_a_crash_unless_it_is_ctrl_c(scan):
    def ending_in(name):
        return scan(notebook([printed(lines(LOSSES)), {"output_type": "error", "ename": name, "evalue": "a\nb"}]))

    assert finding(ending_in("ValueError"), "crash").message == "A cell raised an error after step 20: ValueError: a"
    assert ending_in("KeyboardInterrupt").verdict == "healthy"


def test_kaggles_log(scan):
    pieces = [("stdout", row) for row in lines(LOSSES).splitlines(keepends=True)] + [
        ("stderr", traceback_of("OSError: x"))
    ]
    text = (
        "[" + "\n,".join(json.dumps({"stream_name": name, "time": 1.5, "data": data}) for name, data in pieces) + "\n]"
    )
    diagnosis = scan(text)
    assert (diagnosis.format, values(diagnosis), alarms(diagnosis)) == ("kaggle", LOSSES, [("crash", "error", 19)])


def test_dockers_log_is_quoted_by_its_own_lines(scan):
    rows = (json.dumps({"log": row, "stream": "stdout"}) + "\n" for row in lines([*LOSSES, NAN]).splitlines(True))
    (found,) = scan("".join(rows)).findings
    assert (found.line, "step 21 | loss nan" in found.evidence[-1].text) == (21, True)


def raised(name, value="x"):
    return {"output_type": "error", "ename": name, "evalue": value}


@pytest.mark.parametrize(
    ("trained", "later", "severity"),
    [
        (LOSSES, [raised("NameError")], "warning"),
        (LOSSES, [printed("Plotting\n"), raised("KeyError")], "warning"),
        (LOSSES[:1], [raised("NameError")], "error"),
        (LOSSES, [raised("RuntimeError", "CUDA out of memory")], "error"),
        (LOSSES, [printed("***** Running training *****\n"), raised("KeyError")], "error"),
        (LOSSES, [raised("", "The Kernel crashed")], "error"),
    ],
)
def test_an_error_in_a_later_cell_does_not_undo_the_training(scan, trained, later, severity):
    assert finding(scan(notebook([printed(lines(trained))], later)), "crash").severity == severity


def full_bar(epoch, loss, count=90):
    return printed(f"Epoch {epoch}: 100%|████| {count}/90 [00:16<00:00, 68.29it/s, loss={loss}]")


@pytest.mark.parametrize("last", [90, 40])
def test_bars_that_a_notebook_keeps_without_line_ends(scan, last):
    draws = [full_bar(epoch, loss) for epoch, loss in enumerate(LOSSES[:-1]) for _ in range(1 + epoch % 3)]
    diagnosis = scan(notebook([*draws, full_bar(19, LOSSES[-1], last)]))
    assert (values(diagnosis), steps(diagnosis)) == (LOSSES, list(range(20)))


def test_the_next_cell_may_train_another_model(scan):
    first, second = ("".join(f"loss: {loss:.4f}\n" for loss in part) for part in (falling(60), 9 + falling(60)))
    assert alarms(scan(notebook([printed(first)], [printed(second)]))) == []
    assert scan(notebook([printed(first + second)])).verdict == "failed"


def test_a_notebook_that_opens_with_a_large_picture(scan):
    document = json.loads(notebook([printed(lines(LOSSES))]))
    document["cells"][0] = {"attachments": {"a.png": {"image/png": "A" * 100_000}}, **document["cells"][0]}
    assert values(scan(json.dumps(document, indent=1))) == LOSSES


def test_an_exception_that_is_just_called_error_is_quoted(scan):
    cells = notebook([{"output_type": "error", "ename": "Error", "evalue": "call init first"}])
    summary = scan(cells, "run.ipynb").summary
    assert summary == "A cell raised an error: Error: call init first."


def test_a_notebook_that_ran_on_did_not_hang_in_its_set_up(scan):
    set_up = [printed("trainable params: 9\n***** Running training *****\n")]
    assert finding(scan(notebook(set_up), "run.ipynb"), "never-started")
    with pytest.raises(LossDoctorError, match="no training loss"):
        scan(notebook(set_up, [printed("a poem\n")]), "run.ipynb")


@pytest.mark.parametrize(("lines_below", "words"), [(0, "The job died"), (50, "The job reported an error")])
def test_a_trackers_console_that_goes_on_shows_no_death(scan, lines_below, words):
    rows = [wandb_row({"_step": step, "loss": loss}) for step, loss in enumerate(LOSSES)]
    console = wandb_console(traceback_of("NameError: name 'a' is not defined") + "<var>\n" * lines_below)
    assert scan(wandb_file([*rows, console]), "run-a.wandb").summary.startswith(words)
