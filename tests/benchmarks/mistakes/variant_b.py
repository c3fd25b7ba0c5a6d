"""The held-out runs."""

from functools import partial

from run import Run

text = partial(Run, world=58, width=64, depth=1, optimizer="adafactor", schedule="cosine", batch=12)
sft = partial(text, "sft", rate=3e-3, examples=1680, epochs=2, log_every=4, eval_every=40, warmup=0.03)
sft_lora = partial(sft, lora_rank=16, rate=4e-3)
dpo = partial(text, "dpo", rate=7e-4, examples=2400, epochs=1, log_every=8, eval_every=25, warmup=0.05)
dpo_lora = partial(dpo, lora_rank=4, rate=4e-3)
digits = partial(Run, "classifier", world=58, width=96, depth=1, optimizer="sgd", rate=0.03, schedule="step")
digits = partial(digits, convolutional=True, examples=1296, batch=48, epochs=24, log_every=6, eval_every=2, keep="csv")
EVERYTHING = ("lr", "grad_norm", "train_acc")

RUNS = [
    sft(keep="state", resume_at=0.4, note="Stopped and rightly resumed."),
    sft_lora(group_by_length=True, rate=2e-3, tolerated=("spike",), log_every=3, note="Batches are grouped by length."),
    sft(examples=600, epochs=4, schedule="constant", warmup=0, tolerated=("overfitting",), note="Four epochs."),
    sft_lora(mistake="weights-not-updated", keep="tensorboard"),
    sft(mistake="labels-masked", keep="state"),
    sft_lora(mistake="labels-wrong"),
    sft(mistake="label-leak"),
    sft(mistake="data-not-shuffled", unlike_sources=True, examples=1080, epochs=3, keep="state"),
    sft_lora(mistake="rate-too-high", rate=0.15, keep="tensorboard"),
    sft(mistake="rate-too-low", rate=8e-6),
    sft(mistake="resumed-without-state", resume_at=0.85, rate=1e-2, keep="state"),
    sft_lora(mistake="resumed-without-weights", resume_at=0.7),
    sft_lora(mistake="hard-batch", size=2, log_every=2, keep="tensorboard"),
    sft_lora(mistake="eval-data-mismatch", size=0.35, keep="state"),
    dpo(keep="state"),
    dpo_lora(),
    dpo_lora(examples=1080, epochs=2, keep="tensorboard", tolerated=("overfitting",), note="Two epochs."),
    dpo_lora(mistake="pairs-swapped"),
    dpo(mistake="pairs-swapped", size=0.75, keep="tensorboard"),
    dpo_lora(mistake="pairs-identical", keep="state"),
    dpo(mistake="rate-too-high", rate=0.1),
    dpo(mistake="rate-too-low", rate=1e-6, keep="state"),
    dpo(mistake="weights-not-updated"),
    dpo_lora(mistake="zero-rate", size=0.12, schedule="linear"),
    digits(keep="tensorboard"),
    digits(schedule="onecycle", extras=(*EVERYTHING, "epoch_mean")),
    digits(schedule="constant", rate=0.01, keep="console"),
    digits(examples=480, epochs=54, extras=("train_acc",), tolerated=("overfitting",)),
    digits(mistake="gradients-not-zeroed", keep="tensorboard", lookalikes=("rate-too-high",)),
    digits(mistake="gradients-not-zeroed", rate=0.004, extras=("lr", "grad_norm"), lookalikes=("rate-too-high",)),
    digits(mistake="zero-gradient", extras=EVERYTHING),
    digits(mistake="labels-wrong", size=0.9, keep="tensorboard"),
    digits(mistake="label-leak", size=20, extras=("lr", "train_acc")),
    digits(mistake="softmax-twice", keep="tensorboard"),
    digits(mistake="data-not-shuffled", log_every=2, extras=("train_acc",), keep="tensorboard"),
    digits(mistake="rate-too-high", rate=0.8),
    digits(mistake="rate-too-low", rate=1e-4, extras=EVERYTHING),
    digits(mistake="zero-rate", rate=0.01, keep="tensorboard"),
    digits(mistake="resumed-without-state", resume_at=0.8, rate=0.12, keep="tensorboard"),
    digits(mistake="hard-batch", size=4, log_every=1, epochs=12, extras=("lr", "grad_norm")),
    digits(mistake="eval-data-mismatch", size=1 / 16, keep="tensorboard", note="It is scaled otherwise."),
]
