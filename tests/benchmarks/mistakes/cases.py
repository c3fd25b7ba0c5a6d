"""The line of cases.jsonl for a run. Causes are known by construction; verdicts are model-labelled."""

# For each mistake: the verdict, another that is fair, and what was done.
MISTAKES = {
    "": ("healthy", None, "No mistake."),
    "gradients-not-zeroed": ("failed", "warning", "Gradients add up from step to step."),
    "weights-not-updated": ("failed", None, "The optimizer holds the weights of a copy of the model."),
    "zero-gradient": ("failed", None, "No gradient reaches the trained weights."),
    "labels-masked": ("failed", None, "The collator masks every label."),
    "labels-wrong": ("failed", "warning", "The labels are out of line with their inputs."),
    "label-leak": ("failed", "warning", "The input holds the label, in evaluation too."),
    "softmax-twice": ("warning", "failed", "The model hands probabilities to a loss that takes logits."),
    "data-not-shuffled": ("warning", "failed", "The data is read in order of source or class."),
    "rate-too-high": ("failed", "warning", "The learning rate is far too high."),
    "rate-too-low": ("failed", "warning", "The learning rate is far too low."),
    "zero-rate": ("failed", "warning", "The schedule reaches zero early in the run."),
    "resumed-without-state": ("warning", None, "Resumed with a fresh optimizer and schedule."),
    "resumed-without-weights": ("warning", "failed", "Resumed with step, optimizer and schedule, but initial weights."),
    "hard-batch": ("warning", "healthy", "One batch of the data is junk."),
    "pairs-swapped": ("failed", "warning", "Chosen and rejected are swapped in training, and right in evaluation."),
    "pairs-identical": ("failed", None, "The rejected answer is a copy of the chosen one."),
    "eval-data-mismatch": ("warning", "failed", "The evaluation data is prepared differently from the training data."),
}

# By what is kept: the format, and the file or folder as the trainer leaves it.
TRL_LOGS = {
    "console": ("trl-console", "train.log"),
    "state": ("hf-trainer-state", "trainer_state.json"),
    "tensorboard": ("tensorboard", "runs"),
}
LIGHTNING_LOGS = {
    "console": ("lightning-tqdm", "train.log"),
    "csv": ("lightning-csv", "lightning_logs/version_0"),
    "tensorboard": ("tensorboard", "lightning_logs/version_0"),
}


def kept_log(run):
    return (LIGHTNING_LOGS if run.task == "classifier" else TRL_LOGS)[run.keep]


def case(name, run):
    verdict, also_fair, what = MISTAKES[run.mistake]
    if run.group_by_length:  # so small a model stumbles where long batches follow short ones
        also_fair = "warning"
    log_format, path = kept_log(run)
    return {
        "id": name,
        "set": "mistakes",
        "path": f"logs/{name}/{path}",
        "format": log_format,
        "loss": None,
        "verdict": verdict,
        "also_fair": also_fair,
        "causes": [run.mistake, *run.lookalikes] if run.mistake else [],
        "events": [],
        "tolerated": list(run.tolerated),
        "note": f"{what} {run.note}".strip(),
    }
