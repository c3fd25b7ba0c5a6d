"""A notebook holds what a training printed, and much that its author only looked at."""

import pytest
from helpers import NAN, alarms, falling, lines, notebook, printed, values

from loss_doctor import LossDoctorError
from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role

LOSSES = falling(20).round(4).tolist()
OVERFITS = [0.9, 0.6, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1]


def data_frame(header, rows):
    cells = [["", *header], *([n, *row] for n, row in enumerate(rows))]
    table = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in cells)
    page = f"<style>.dataframe tbody tr th {{}}</style><table class='dataframe'>{table}</table>"
    return {"output_type": "execute_result", "data": {"text/html": page, "text/plain": "a frame"}}


def test_the_blanks_of_a_data_frame_are_no_losses(scan):
    rows = [(n, loss, "NaN" if n % 5 else loss, "NaN") for n, loss in enumerate(LOSSES)] + [(20, "NaN", "NaN", 0.6)]
    diagnosis = scan(notebook([data_frame(["step", "loss", "eval_loss", "train_loss"], rows)]))
    assert (values(diagnosis), diagnosis.verdict) == (LOSSES, "healthy")


def test_a_table_of_results_is_no_curve(scan):
    with pytest.raises(LossDoctorError, match="no training loss"):
        scan(notebook([data_frame(["batch_size", "loss"], [(2**n, 0.1 * 3**n) for n in range(12)])]))


def test_a_whole_history_in_a_data_frame_is_read(scan):
    assert values(scan(notebook([data_frame(["epoch", "loss"], enumerate(LOSSES))]))) == LOSSES


def test_the_value_of_a_cell_is_no_reading(scan):
    value = {"output_type": "execute_result", "data": {"text/plain": "step 21 | loss 9.5"}}
    assert values(scan(notebook([printed(lines(LOSSES))], [value]))) == LOSSES


def test_another_cells_evaluations_are_not_this_trainings(scan):
    evaluations = "".join(f"val_loss {loss}\n" for loss in OVERFITS)
    diagnosis = scan(notebook([printed(lines(LOSSES))], [printed(evaluations)]))
    assert "Left out any val_loss from cells that do not print loss." in diagnosis.notices
    assert run_of(diagnosis).first(Role.EVAL_LOSS) is None


def test_a_cell_does_not_resume_the_one_above_unless_it_says_so(scan):
    first, second = lines(falling(20) / 3), lines(falling(20) + 6, first=2)
    assert alarms(scan(notebook([printed(first)], [printed(second)]))) == []
    assert alarms(scan(notebook([printed(first)], [printed("Resuming from checkpoint a.pt\n" + second)])))


def test_a_history_that_ends_in_nan_fails(scan):
    history = data_frame(["epoch", "loss"], enumerate([*LOSSES, "NaN", "NaN"]))
    assert alarms(scan(notebook([history]))) == [("nan", "error", 20)]


def test_a_frame_that_is_left_out_is_mentioned(scan):
    diagnosis = scan(notebook([printed(lines(LOSSES))], [data_frame(["loss"], [[0.5], ["..."], [0.4]])]))
    assert any(notice.startswith("Left out a data frame") for notice in diagnosis.notices)


@pytest.mark.parametrize(
    "output",
    [printed("val_loss: nan\n"), {"output_type": "execute_result", "data": {"text/plain": "{'eval_loss': nan}"}}],
)
def test_a_nan_evaluation_counts_in_any_cell(scan, output):
    assert [rule for rule, *_ in alarms(scan(notebook([printed(lines(LOSSES))], [output])))] == ["nan"]


def test_a_cell_that_goes_back_far_into_the_run_resumes_it(scan):
    first, second = lines([*falling(100)[:55], NAN, NAN]), lines(falling(100)[50:], first=51)
    assert scan(notebook([printed(first)], [printed(second)])).verdict == "warning"


def test_statistics_of_a_history_are_no_history(scan):
    described = data_frame(["step", "loss"], [(1854, 1854), (53, 2.2), (92, 30)])
    described["data"]["text/html"] = described["data"]["text/html"].replace("<td>0</td>", "<td>count</td>")
    assert values(scan(notebook([printed(lines(LOSSES))], [described]))) == LOSSES


def test_a_later_cells_counts_are_no_rows_of_the_trainers_table(scan):
    rows = [("Step", "Training Loss"), *((10 * n, loss) for n, loss in enumerate(LOSSES, start=1))]
    page = "<table>" + "".join(f"<tr><td>{step}</td><td>{loss}</td></tr>" for step, loss in rows)
    table = {"output_type": "display_data", "data": {"text/html": page}}
    assert values(scan(notebook([table], [printed("2    240\n1     21\n0      3\n")]))) == LOSSES


def test_colabs_footer_is_not_the_error(scan):
    frames = ["ModuleNotFoundError: No module named 'yolov5'", "", "---\nNOTE: If your import is failing, you can"]
    error = {"output_type": "error", "ename": "ModuleNotFoundError", "evalue": "ignored", "traceback": frames}
    assert scan(notebook([error])).summary.endswith("No module named 'yolov5'.")


def test_a_frame_with_rows_of_two_kinds_keeps_its_nans(scan):
    losses = [*LOSSES[:12], *["NaN"] * 4]
    rows = [row for epoch, loss in enumerate(losses) for row in ((epoch, "NaN", loss), (epoch, loss, "NaN"))]
    assert scan(notebook([data_frame(["epoch", "train_loss", "val_loss"], rows)])).verdict == "failed"


def test_trainers_last_evaluation_and_summary_hold_no_nan_loss(scan):
    rows = [(n, loss, "NaN", "NaN") for n, loss in enumerate(LOSSES)]
    rows += [(19, "NaN", 1.1, "NaN"), (19, "NaN", "NaN", 1.9)]
    assert values(scan(notebook([data_frame(["step", "loss", "eval_loss", "train_loss"], rows)]))) == LOSSES


def test_a_cell_that_counts_from_further_back_is_not_blamed_on_a_resume(scan):
    first, second = lines(falling(100)), lines(falling(100)[:60], first=51)
    found = scan(notebook([printed(first)], [printed(second)])).findings
    assert any(one.causes for one in found)
    assert all(cause.suspected for one in found for cause in one.causes)


def test_an_epoch_from_another_cell_dates_no_reading(scan):
    cells = [printed("Loaded checkpoint, epoch: 30\n")], [printed("Loss: 0.61\nLoss: 0.57\n")]
    assert str(run_of(scan(notebook(*cells), "a.ipynb")).loss.moment(-1)) == "reading 2"
