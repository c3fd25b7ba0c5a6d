"""Only what the log measured is a reading, and each counts once."""

from helpers import falling, values

from loss_doctor.model.results import run_of
from loss_doctor.model.run import Role

TURNS_AT_THE_THIRD = [0.9, 0.6, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1]


def test_a_history_that_is_printed_again_each_epoch_counts_once(scan):
    losses = [0.9, 0.7, 0.6, 0.55, 0.52, 0.5]
    log = "".join(f"EPOCH {n}\n" + "".join(f"  'loss': {loss},\n" for loss in losses[: n + 1]) for n in range(6))
    assert values(scan(log)) == losses


def test_a_comment_in_a_table_is_no_row(scan):
    table = "epoch,loss,val_loss\n1,0.9,1.0\n2,0.8,0.9\n#resnet,16,64\n3,0.7,0.8\n4,0.6,0.7\n5,0.5,0.6\n"
    assert values(scan(table, "history.csv")) == [0.9, 0.8, 0.7, 0.6, 0.5]


def test_an_evaluation_is_its_meters_mean_and_not_its_last_batch(scan):
    log = "".join(
        f"Epoch: [{epoch}] [{batch}/3] loss: {2 / epoch:.4f}\n"
        if batch < 3
        else f"Test: [78/79] loss: 9.0{epoch} ({3 / epoch:.4f}) acc1: 0.000 ({10 * epoch}.500)\n"
        for epoch in range(1, 7)
        for batch in range(4)
    )
    run = run_of(scan(log))
    assert run.first(Role.EVAL_LOSS).value[:3].tolist() == [3, 1.5, 1]
    assert run.first(Role.ACCURACY).value[-1] == 60.5
    assert not any("mean" in series.name for series in run.others)


def test_a_space_before_a_series_name_is_no_part_of_it(scan):
    rows = "".join(f"{n}, loss, {loss:.4f}\n" for n, loss in enumerate(falling(20)))
    assert scan(f"step, series, value\n{rows}", "export.csv").loss.name == "loss"
