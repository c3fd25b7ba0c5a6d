"""Only a checkpoint that was written, and by this attempt, is offered."""

import numpy as np
from helpers import falling, finding, lines, traceback_of


def test_a_save_that_was_skipped_is_no_checkpoint(scan):
    log = lines(falling(50)) + "Saving model to a.pt\n" + lines(falling(20) / 5, first=51)
    log += "Not saving the best model checkpoint\n" + lines([0.2] * 3, first=71) + traceback_of("KeyError: 'x'")
    assert finding(scan(log), "crash").checkpoint == "a.pt"


def test_a_checkpoint_of_an_abandoned_attempt_is_not_offered(scan):
    first = lines(falling(80)) + "Saved checkpoint to old/checkpoint-80\n" + lines([1.0] * 5, first=81)
    second = lines(falling(50)) + "Saved checkpoint to new/checkpoint-50\n" + lines(falling(40) / 5, first=51)
    assert finding(scan(first + second + traceback_of("KeyError: 1")), "crash").checkpoint == "new/checkpoint-50"


def test_a_save_that_could_not_open_its_file_is_no_checkpoint(scan):
    log = lines(falling(50)) + "Saving checkpoint to out/a.pt\n" + "Gathering the weights\n" * 9
    died = scan(log + traceback_of("FileNotFoundError: [Errno 2] No such file or directory: 'out/a.pt'"))
    assert finding(died, "crash").checkpoint is None


def test_a_checkpoint_that_is_passed_over_is_named(scan):
    log = "".join(
        lines(falling(100) + 5 - n, first=100 * n + 1) + f"Saved checkpoint to out/checkpoint-{100 * n + 100}\n"
        for n in range(4)
    )
    found = finding(scan(log + lines([3.0] * 5 + [np.nan] * 30, first=401)), "nan")
    assert found.checkpoint == "out/checkpoint-300"
    assert "Not offered, since it was saved only shortly before the onset: out/checkpoint-400." in found.context


def test_of_saves_with_no_reading_between_them_the_last_is_offered(scan):
    epochs = "".join(f"epoch {n} loss {2 / n:.3f}\n" for n in range(1, 11))
    saves = "".join(f"Saved checkpoint to out/checkpoint-{171 * n}\n" for n in (1, 2, 3)) + "Testing\n" * 9
    assert finding(scan(epochs + saves + traceback_of("KeyError: 1")), "crash").checkpoint == "out/checkpoint-513"


def test_saved_results_are_no_checkpoint(scan):
    saves = "Saving checkpoint to out/model_final.pth\nSaving results to out/model/results.json\n" + "Testing\n" * 9
    assert finding(scan(lines(falling(50)) + saves + traceback_of("KeyError: 1")), "crash").checkpoint.endswith(".pth")


def test_a_model_that_is_saved_as_json_is_a_checkpoint(scan):
    log = lines(falling(50)) + "Saving model checkpoint to out/model_50.json\n" + lines(falling(9) / 5, first=51)
    assert finding(scan(log + traceback_of("KeyError: 1")), "crash").checkpoint == "out/model_50.json"


def test_an_orbax_checkpoint_is_offered_by_the_name_that_it_ends_up_with(scan):
    saved = "Finished saving checkpoint to `/out/best/2.orbax-checkpoint-tmp-1757529547/state`.\n"
    assert (
        finding(scan(lines(falling(50)) + saved + lines([1.0], first=51) + "Terminated\n"), "crash").checkpoint
        == "/out/best/2"
    )
