"""The runs for development."""

from functools import partial

from run import Run

text = partial(Run, world=11, width=48, depth=2, optimizer="adamw_torch", schedule="linear", batch=8)
sft = partial(text, "sft", rate=2e-3, examples=1600, epochs=1, log_every=5, eval_every=25, warmup=0.05)
sft_lora = partial(sft, lora_rank=8, rate=5e-3)
dpo = partial(text, "dpo", rate=5e-4, examples=1280, epochs=1, log_every=5, eval_every=32, warmup=0.1)
dpo_lora = partial(dpo, lora_rank=8, rate=2e-3)
digits = partial(Run, "classifier", world=11, width=64, depth=2, optimizer="adamw", rate=2e-3, schedule="cosine")
digits = partial(digits, examples=1408, batch=32, epochs=15, log_every=10, eval_every=1, keep="csv")
EVERYTHING = ("lr", "grad_norm", "train_acc")

RUNS = [
    sft(),
    sft_lora(keep="state"),
    sft(examples=320, epochs=5, rate=3e-3, keep="tensorboard", tolerated=("overfitting",), note="Five epochs."),
    sft_lora(group_by_length=True, rate=2e-3, tolerated=("spike",), log_every=2, note="Batches are grouped by length."),
    sft(mistake="gradients-not-zeroed", clip=0, rate=4e-3, keep="state"),
    sft(mistake="weights-not-updated"),
    sft_lora(mistake="zero-gradient"),
    sft_lora(mistake="labels-masked"),
    sft(mistake="labels-wrong", keep="state"),
    sft(mistake="label-leak", keep="tensorboard"),
    sft(mistake="data-not-shuffled", unlike_sources=True, rate=4e-3, examples=800, epochs=2, log_every=2),
    sft(mistake="rate-too-high", rate=0.3),
    sft_lora(mistake="rate-too-low", rate=2e-5, keep="state"),
    sft(mistake="zero-rate", size=0.1, keep="tensorboard"),
    sft(mistake="resumed-without-state", resume_at=0.75, rate=8e-3),
    sft(mistake="resumed-without-weights", resume_at=0.6, keep="state"),
    sft(mistake="hard-batch", log_every=1),
    sft(mistake="eval-data-mismatch", size=0.6),
    dpo(),
    dpo_lora(keep="tensorboard", tolerated=("spike",)),
    dpo(examples=480, epochs=3, keep="state", tolerated=("overfitting",), note="Three epochs."),
    dpo(mistake="pairs-swapped"),
    dpo_lora(mistake="pairs-swapped", size=0.85, keep="state"),
    dpo(mistake="pairs-identical"),
    dpo(mistake="rate-too-high", rate=0.3, keep="state"),
    dpo_lora(mistake="rate-too-low", rate=5e-6),
    dpo_lora(mistake="zero-gradient", keep="tensorboard"),
    digits(),
    digits(extras=EVERYTHING, keep="tensorboard", resume_at=0.5, note="Stopped and rightly resumed."),
    digits(examples=512, epochs=40, schedule="constant", extras=("epoch_mean",), tolerated=("overfitting",)),
    digits(mistake="gradients-not-zeroed", extras=EVERYTHING, rate=5e-3, lookalikes=("rate-too-high",)),
    digits(mistake="weights-not-updated", keep="tensorboard", lookalikes=("zero-gradient",)),
    digits(mistake="labels-wrong", extras=("lr", "train_acc")),
    digits(mistake="label-leak", size=12, keep="tensorboard"),
    digits(mistake="softmax-twice", extras=("lr", "train_acc")),
    digits(mistake="data-not-shuffled", rate=5e-3, log_every=3, epochs=8),
    digits(mistake="rate-too-high", rate=0.3, extras=("lr", "grad_norm")),
    digits(mistake="rate-too-low", rate=1e-5, keep="tensorboard"),
    digits(mistake="zero-rate"),
    digits(mistake="resumed-without-weights", resume_at=0.7, keep="tensorboard"),
    digits(mistake="eval-data-mismatch", size=90, note="It is not normalised."),
    digits(mistake="eval-data-mismatch", how="classes", keep="console", lookalikes=("labels-wrong",)),
]
