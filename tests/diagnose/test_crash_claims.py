"""An error is called a death, and dated, only as far as the log shows."""

import numpy as np
from helpers import falling, finding, lines, notebook, printed, traceback_of, wandb_console, wandb_file, wandb_row


def test_an_error_between_two_trainings_is_pinned_on_neither(scan):
    log = lines(falling(30)) + "Training complete\n" + traceback_of("OSError: no network") + lines(falling(60))
    assert finding(scan(log), "crash").message.startswith("An error lies between step 30 and the first reading")


def test_the_numbered_stages_of_a_script_are_no_steps(scan):
    stages = ["Split the input", "Project queries", "Reshape heads", "Scale scores", "Transpose back"]
    log = "".join(f"Step {n}: {stage}\n" for n, stage in enumerate(stages, 1)) + traceback_of("RuntimeError: shape")
    assert "step 5" not in finding(scan(log), "crash").message


def test_an_error_at_ipythons_prompt_is_no_death(scan):
    log = lines(falling(50)) + "Out[8]: 3\n" + traceback_of("TypeError: softmax()") + "Out[10]: 4\n"
    assert finding(scan(log), "crash").severity == "warning"


def test_the_last_loss_before_a_crash_is_the_logged_one(scan):
    log = "".join(f"Epoch {n // 20} batch {n % 20} loss {2 * (n % 20 + 1) + n % 3 / 9:.2f}\n" for n in range(100))
    assert "before it was 40," in " ".join(finding(scan(log + traceback_of("KeyError: 1")), "crash").context)


def test_a_worker_that_outlives_its_job_is_no_death(scan):
    frames = '  File "vec_env.py", line 124, in _worker\n    cmd, data = remote.recv()\n'
    log = f"{lines(falling(50))}Traceback (most recent call last):\n{frames}EOFError\nSaved the final model\n"
    assert scan(log).verdict == "healthy"


def test_an_exception_far_from_the_end_is_not_called_a_death(scan):
    log = lines(falling(50)) + traceback_of("KeyError: 1")
    assert scan(log).summary.startswith("The job died after step 50: ")
    assert scan(log + "Starting the next trial\n" * 300).summary.startswith("The job reported an error after step 50: ")


def test_one_error_from_two_ranks_is_one_crash(scan):
    first, second = (traceback_of(f"RuntimeError: Rank {rank} found NaN in its gradients") for rank in (2, 3))
    found = scan(lines(falling(50)) + first + lines([1.0], first=51) + second)
    assert [(crash.severity, "Rank 2" in crash.message) for crash in found.findings] == [("error", True)]


def test_a_reading_that_a_buffer_let_out_late_dates_the_death(scan):
    log = lines(falling(50)) + traceback_of("KeyError: 1") + lines([1.0], first=51)
    assert scan(log).summary.startswith("The job died after step 51: ")


def test_an_epoch_that_is_logged_need_not_be_over(scan):
    log = "".join(f"epoch {n} loss {2 / n:.3f}\n" for n in range(1, 20)) + traceback_of("KeyError: 1")
    assert scan(log).summary.startswith("The job died in or after epoch 19: ")


def test_the_length_of_an_episode_is_no_step_of_the_job(scan):
    lengths = np.random.default_rng(0).integers(4, 99, 60)
    log = "".join(f"Episode {n} | Steps: {steps} | Avg Reward: {n / 99:.3f}\n" for n, steps in enumerate(lengths))
    assert scan(log + "Terminated\n").summary.startswith("The job died: ")


def test_a_trackers_console_holds_one_launch(scan):
    opening = "Loading the libraries of the simulator\n"
    rows = [wandb_row({"_step": n, "loss": loss}) for n, loss in enumerate(falling(40))]
    error = wandb_console(opening + traceback_of("KeyError: 1"), stream=0)
    found = scan(wandb_file([wandb_console(opening), *rows, error]), "run-a.wandb")
    assert found.summary.startswith("The job died after step 39")


def test_launches_that_follow_the_last_step_are_no_hang(scan):
    log = "".join(f"2024-01-05 10:{n:02}:00 step {n} loss {loss:.4f}\n" for n, loss in enumerate(falling(40), 1))
    log += "".join(f"2024-01-05 {hour}:00:00 Start SimCLR training for 100 epochs.\n" for hour in (11, 12, 13))
    assert scan(log).verdict == "healthy"


def test_an_error_that_was_being_handled_at_ctrl_c_only_warns(scan):
    between = "\nDuring handling of the above exception, another exception occurred:\n\n"
    found = scan(lines(falling(50)) + traceback_of("TypeError: x") + between + traceback_of("KeyboardInterrupt"))
    assert found.verdict == "warning"
    assert finding(found, "crash").message.startswith("The job was interrupted after step 50, while it handled")


def test_colab_gives_an_errors_reason_only_in_its_traceback(scan):
    frames = ["-----", "\x1b[0;31mNameError\x1b[0m: name 'torch' is not defined"]
    error = {"output_type": "error", "ename": "NameError", "evalue": "ignored", "traceback": frames}
    assert scan(notebook([printed(lines(falling(50))), error]), "a.ipynb").summary.endswith("'torch' is not defined.")


def test_a_reading_in_another_cell_does_not_date_an_error(scan):
    error = {"output_type": "error", "ename": "KeyError", "evalue": "1"}
    found = finding(scan(notebook([error], [printed("loss: 309.5\n")]), "a.ipynb"), "crash")
    assert (found.message, found.context) == ("A cell raised an error: KeyError: 1", ())
    assert [quote.text for quote in found.evidence] == ["KeyError: 1"]


def test_an_error_in_a_cell_between_two_fits_ended_neither(scan):
    error = {"output_type": "error", "ename": "NameError", "evalue": "name 'x' is not defined"}
    found = scan(notebook([printed(lines(falling(90)))], [error], [printed(lines(falling(30)))]), "a.ipynb")
    assert finding(found, "crash").severity == "info"


def test_the_last_loss_may_be_let_out_after_the_error(scan):
    log = lines([3, 2.5, 2, 1.5]) + traceback_of("KeyError: 1") + lines([1.25], first=5)
    assert "The last loss in the log was 1.25, at step 5." in finding(scan(log), "crash").context


def test_a_scratch_folder_is_no_checkpoint(scan):
    log = lines(falling(50)) + "Saved processed files to /tmp/tmph0rfdikh/model.\n" + lines(falling(50), first=51)
    assert finding(scan(log + traceback_of("KeyError: 1")), "crash").checkpoint is None


def test_a_sweep_that_was_stopped_by_hand_did_not_die(scan):
    log = lines(falling(50)) + "wandb: Ctrl + C detected. Stopping sweep.\n"
    assert finding(scan(log), "crash").message == "The job was interrupted after step 50"


def test_an_error_far_below_a_training_need_not_be_its_death(scan):
    log = lines(falling(30)) + "$ ls\n" * 20 + traceback_of("KeyError: 1") + lines(falling(30))
    assert finding(scan(log), "crash").message.startswith("An error lies between step 30 and the first reading")


def test_the_error_of_a_loaders_worker_is_quoted_and_not_its_wrapping(scan):
    wrapped = traceback_of("KeyError: Caught KeyError in DataLoader worker process 0.")
    log = lines(falling(30)) + wrapped + "Original " + traceback_of("KeyError: 'ann_info'")
    assert finding(scan(log), "crash").message == "The job died after step 30: KeyError: 'ann_info'"


def test_threads_that_were_still_running_are_not_why_a_job_died(scan):
    log = lines(falling(30)) + "terminate called without an active exception\n"
    assert finding(scan(log), "crash").severity == "error"
    found = finding(scan(log + traceback_of("OSError: [Errno 28] No space left on device")), "crash")
    assert found.message.endswith("No space left on device")


def test_a_nan_that_is_announced_within_an_epoch_is_not_dated_after_it(scan):
    log = "".join(f"Epoch: {n}\nTotal Loss: {loss:.4f}\n" for n, loss in enumerate(falling(8), 1))
    found = finding(scan(log + "Epoch: 9\nLoss is NAN: Mini-Batch Index: 74\n"), "nan")
    assert found.message.startswith("Loss became NaN in or after epoch")


def test_in_a_notebook_it_is_a_cell_that_was_interrupted(scan):
    stop = {"output_type": "error", "ename": "KeyboardInterrupt", "evalue": "", "traceback": []}
    found = finding(scan(notebook([printed(lines(falling(30)))], [stop]), "a.ipynb"), "crash")
    assert found.message.startswith("A cell was interrupted")


def caught(error, file="train.py"):
    return traceback_of(error).replace("<module>", "plot").replace("train.py", file)


def test_a_job_is_not_said_to_have_died_of_an_error_that_it_caught_and_went_on_from(scan):
    def message(trace, lines_after):
        return finding(scan(lines(falling(30)) + trace + "Drawing a figure\n" * lines_after), "crash").message

    assert message(caught("TypeError: no"), 20) == "The job reported an error after step 30: TypeError: no"
    assert message(caught("TypeError: no"), 0) == "The job reported an error after step 30: TypeError: no"
    assert message(caught("TypeError: no") + "Exited with exit code 1\n", 0).startswith("The job died after step 30")
    assert message(traceback_of("TypeError: no"), 20) == "The job died after step 30: TypeError: no"


def test_a_caught_error_is_outlived_if_a_reading_and_closing_words_follow(scan):
    def status(trace, rest):
        return scan(lines(falling(30)) + trace + rest + "Training completed\n").status

    reading = "Drawing a figure\n" * 20 + lines([1.0], first=31)
    assert status(caught("TypeError: no"), lines([1.0], first=31)) == "failed"
    assert status(caught("TypeError: no"), reading) == "healthy"
    assert status(caught("TypeError: no"), "") == status(traceback_of("TypeError: no"), reading) == "failed"


def test_errors_that_ipython_and_jax_get_over_end_no_job(scan):
    completion = caught("KeyError: 'src'", "/lib/IPython/core/completerlib.py")
    plugin = "ERROR: Jax plugin configuration error: Exception when calling it\n" + caught("RuntimeError: no device")
    assert [scan(lines(falling(30)) + trace).status for trace in (completion, plugin)] == ["healthy", "healthy"]
    missing = "Jax plugin configuration error: Plugin module does not exist\n" + traceback_of("KeyError: 'key'")
    assert scan(lines(falling(30)) + missing).status == "failed"


def test_a_last_error_that_differs_from_the_first_is_told_too(scan):
    found = finding(scan(traceback_of("RuntimeError: no device") + traceback_of("KeyError: 'key'")), "crash")
    assert found.message.endswith("RuntimeError: no device")
    assert "Another error follows: KeyError: 'key'" in found.context


def test_a_job_that_logged_an_evaluation_has_logged_a_loss(scan):
    log = "4838/20000 val_loss: 2.3423\n" + traceback_of("KeyError: 'key'")
    assert finding(scan(log), "crash").message == "The job died: KeyError: 'key'"


def test_an_error_that_a_rank_repeats_is_not_another(scan):
    error = traceback_of("PermissionError: [Errno 13] Permission denied: '/disk'")
    repeated = "".join(f"[rank0]: {line}\n" for line in error.splitlines())
    assert "another" not in str(finding(scan(error + repeated), "crash").context)


def test_a_job_is_said_to_be_started_again_only_if_the_log_says_so(scan):
    def message(between):
        log = lines(falling(30)) + traceback_of("KeyError: 'key'") + between + lines(falling(60))
        return finding(scan(log), "crash").message

    assert message("").startswith("The job died after step 30, and more training follows")
    assert message("Resuming from checkpoint out/a.pt\n").startswith("The job died after step 30 and was started again")


def test_a_nan_is_not_passed_over_for_the_last_loss(scan):
    found = scan(lines([2.5, np.nan, np.nan]) + "Terminated\n" + lines(falling(60)))
    assert "The last finite loss before it was 2.5, at step 1." in finding(found, "crash").context


def test_a_score_that_opens_a_log_does_not_mark_a_launch(scan):
    log = "Average Accuracy: 0.7264\nEpoch 0 Train Loss: 2.8775\nAverage Accuracy: 0.6825\n"
    assert finding(scan(log + traceback_of("KeyError: 'key'")), "crash").message.startswith("The job died")


def test_an_old_pytorch_shows_too_that_others_hold_the_gpu(scan):
    error = (
        "RuntimeError: CUDA out of memory. Tried to allocate 1.50 MiB "
        "(GPU 0; 15.75 GiB total capacity; 1.24 GiB already allocated; 7.81 MiB free; 9.12 MiB cached)"
    )
    assert finding(scan(traceback_of(error)), "crash").causes[0].name == "gpu-shared"


def test_an_interrupt_far_from_any_reading_is_given_to_no_launch_in_particular(scan):
    opening = "Arguments of this experiment:\n"
    scores = "".join(f"sample {n} score_a: 0.{n}\n" for n in range(30))
    log = opening + lines(falling(30)) + opening + lines(falling(30)) + scores + traceback_of("KeyboardInterrupt")
    assert finding(scan(log), "crash").message == "A launch in this log was interrupted"


def test_a_caught_error_is_not_what_a_job_died_of_much_later(scan):
    log = caught("EOFError: no close frame") + "connection open\n" * 20 + "[rank: 0] Received SIGTERM: 15\n"
    assert finding(scan(log), "crash").message.startswith("The job reported an error")
    exited = log.replace("[rank: 0] Received SIGTERM: 15", "srun: error: gpu1: task 0: Exited with exit code 1")
    assert finding(scan(exited), "crash").message.startswith("The job died")


def test_an_error_that_keeps_coming_between_other_work_is_not_said_to_have_killed_the_job(scan):
    checks = "".join(f"compared {n} samples, score: 0.{n}\n" + caught("TypeError: no") for n in range(1, 5))
    assert scan(lines(falling(30)) + checks).summary.startswith("The job reported an error")


def test_an_error_of_each_process_that_a_job_starts_is_not_said_to_have_killed_it(scan):
    trials = "".join(f"Starting trial {n}, momentum: 0.{n}\n" + traceback_of("KeyError: 1") for n in range(1, 25))
    assert scan(lines(falling(30)) + trials).summary.startswith("The job reported an error")


def test_a_failed_import_is_not_dated_by_the_training_above_it(scan):
    found = finding(scan(lines(falling(30)) + traceback_of("ModuleNotFoundError: No module named 'torch'")), "crash")
    assert found.message.startswith("The job died: ModuleNotFoundError")


def test_the_interrupt_of_a_later_cell_did_not_stop_the_count(scan):
    stop = {"output_type": "error", "ename": "KeyboardInterrupt", "evalue": "", "traceback": []}
    log = "".join(f"Epoch {n}/50 loss: {loss:.4f}\n" for n, loss in enumerate(falling(25), 1))
    found = finding(scan(notebook([printed(log)], [stop]), "a.ipynb"), "incomplete")
    assert found.message == "The count stops at epoch 25 of 50"
