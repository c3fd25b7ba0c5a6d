"""What each run changes from the reference, and the grade that follows from it."""

from dataclasses import dataclass, field

STEPS = 160
# Inside an epoch in both tasks, so that a resume has batches to skip.
CHECKPOINT_STEP = 80
FREEZE_STEP = 100


@dataclass
class Change:
    """One run. A run without a grade is only there for others to be compared with."""

    grade: str | None
    note: str
    # For TrainingArguments. The first is reported as the changed setting.
    arguments: dict = field(default_factory=dict)
    # Read by the code that builds the model, the data and the trainer.
    code: dict = field(default_factory=dict)
    same_batches: bool = True
    high_rate: bool = False


def list_changes(batch_size, learning_rate):
    """The reference, three more of its seeds, and then the runs to grade."""
    split = {"gradient_accumulation_steps": 4, "per_device_train_batch_size": batch_size // 4}
    fused = {"optim": "adamw_torch_fused"}
    resume = {"resume_from_checkpoint": f"output/run00/checkpoint-{CHECKPOINT_STEP}"}
    # Each epoch is shuffled with seed + epoch, so neighbouring seeds would share orders.
    return [
        Change(None, "The reference."),
        *(Change(None, "A seed of the reference.", {"seed": seed}) for seed in (200, 300, 400)),
        Change(None, "The reference at a high rate.", high_rate=True),
        Change("identical", "Nothing changed."),
        Change("identical", "Resumed with all of its state.", resume),
        Change("rounding", "Each batch accumulated from four parts.", split),
        Change("rounding", "The fused AdamW kernel.", fused),
        Change("rounding", "Weights cast to float64.", code={"dtype": "float64"}),
        Change("rounding", "Autocast to bf16.", {"bf16": True}),
        Change("rounding", "Eager attention in place of sdpa.", code={"attn_implementation": "eager"}),
        Change("rounding", "Activations recomputed in the backward pass.", {"gradient_checkpointing": True}),
        Change("rounding", "Accumulation, at a rate that amplifies rounding.", split, high_rate=True),
        Change("rounding", "Fused AdamW, at a rate that amplifies rounding.", fused, high_rate=True),
        *(
            Change("equivalent", "New initial weights and shuffle.", {"seed": seed}, same_batches=False)
            for seed in (500, 600, 700, 800)
        ),
        *(
            Change("equivalent", "Only the shuffle is new.", {"data_seed": seed}, same_batches=False)
            for seed in (900, 1000)
        ),
        Change("different", "Learning rate 10% higher.", {"learning_rate": round(learning_rate * 1.1, 8)}),
        Change("different", "The scheduler is stepped once before training.", code={"early_scheduler": True}),
        Change("different", "Ten times the weight decay.", {"weight_decay": 0.1}),
        Change("different", "A shorter memory for Adam's second moment.", {"adam_beta2": 0.95}),
        Change("different", "Adam's epsilon 100 times larger.", {"adam_epsilon": 1e-6}),
        Change("different", "max_grad_norm is set but never applied.", code={"skip_clipping": True}),
        Change("different", "The mean losses of four parts are summed.", split, {"undivided": True}),
        Change("different", "Labels smoothed by 0.05.", {"label_smoothing_factor": 0.05}),
        Change("different", "Dropout of 0.1 in place of none.", code={"dropout": 0.1}),
        Change("different", f"The first block is frozen after step {FREEZE_STEP}.", code={"freeze": True}),
        Change("different", "Resumed with Adam's moments cleared.", resume, {"forget_moments": True}),
        Change(
            "different",
            "Resumed at the top of the epoch, so batches repeat.",
            {"ignore_data_skip": True, **resume},
            same_batches=False,
        ),
        Change("different", "Training inputs give their labels away.", code={"leak": True}),
        Change("different", "The training loss is halved.", code={"loss_scale": 0.5}),
        Change(
            "different",
            "A new seed, with a fifth of the training data's tokens or labels drawn at random.",
            {"seed": 1100},
            {"noise": 0.2},
            same_batches=False,
        ),
    ]
