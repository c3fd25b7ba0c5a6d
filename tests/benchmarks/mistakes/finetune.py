"""SFT and DPO with TRL's trainers."""

import copy
import os
import random
import shutil
from pathlib import Path

import torch
from datasets import Dataset
from language import PROMPT_TOKENS, pretrain
from peft import LoraConfig
from text_data import READ_IN_ORDER, mislabel, prepare
from transformers import TrainerCallback, set_seed
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer


class Preemption(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == self.step:
            control.should_save = control.should_training_stop = True


def arguments(run):
    order = "group_by_length" if run.group_by_length else "random"
    return {
        "output_dir": "output",
        "seed": run.seed,
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "optim": run.optimizer,
        "learning_rate": run.rate,
        "lr_scheduler_type": run.schedule,
        "max_grad_norm": run.clip,
        "warmup_steps": run.warmup,
        "num_train_epochs": run.epochs,
        "per_device_train_batch_size": run.batch,
        "per_device_eval_batch_size": 32,
        "train_sampling_strategy": "sequential" if run.mistake in READ_IN_ORDER else order,
        "logging_steps": run.log_every,
        "eval_strategy": "steps",
        "eval_steps": run.eval_every,
        "save_strategy": "no",
        "save_only_model": run.mistake == "resumed-without-state",
        "report_to": "tensorboard" if run.keep == "tensorboard" else "none",
    }


def build_trainer(run, language, base):
    set_seed(run.seed)
    train_rows, eval_rows = prepare(run, language)
    shared = {
        "model": copy.deepcopy(base),
        "processing_class": language.tokenizer,
        "train_dataset": Dataset.from_list(train_rows),
        "eval_dataset": Dataset.from_list(eval_rows),
    }
    if rank := run.lora_rank:
        shared["peft_config"] = LoraConfig(
            r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
        )
    if run.task == "sft":
        trainer = SFTTrainer(args=SFTConfig(**arguments(run)), **shared)
        trainer.data_collator = mislabel(run, trainer.data_collator)
    else:
        reference = None if run.lora_rank else copy.deepcopy(base)
        trainer = DPOTrainer(args=DPOConfig(**arguments(run)), ref_model=reference, **shared)
    miswire(run, trainer)
    return trainer


def miswire(run, trainer):
    match run.mistake:
        case "gradients-not-zeroed":
            trainer.model.zero_grad = lambda: None
        case "weights-not-updated":
            trainer.optimizer = torch.optim.AdamW(copy.deepcopy(trainer.model).parameters(), run.rate)
        case "zero-gradient":  # with both LoRA factors at zero, neither gets a gradient
            for name, weight in trainer.model.named_parameters():
                if "lora_A" in name:
                    torch.nn.init.zeros_(weight)
        case "zero-rate":  # the schedule is made for far fewer steps than the run has
            create_scheduler = trainer.create_scheduler
            trainer.create_scheduler = lambda num_training_steps, optimizer=None: create_scheduler(
                int(run.size * num_training_steps), optimizer
            )


@torch.no_grad()
def score(run, language, model):
    """Judge the model on fresh, rightly prepared data, since a mistake can spoil the run's own evaluation."""
    rng = random.Random(0)
    model.eval()

    def loss(rows):
        batch = language.encode(rows)
        batch["labels"][:, :PROMPT_TOKENS] = -100
        return model(**batch).loss.item()

    if run.task == "sft":
        return {"loss": loss(language.instructions(400, rng, run.unlike_sources))}
    pairs = language.preferences(400, rng)
    chosen, rejected = (
        loss([{"prompt": pair["prompt"], "completion": pair[side]} for pair in pairs])
        for side in ("chosen", "rejected")
    )
    return {"loss": chosen, "margin": rejected - chosen}


def train(run):
    os.environ["TENSORBOARD_LOGGING_DIR"] = "runs"
    language, base = pretrain(run.world, run.width, run.depth)
    trainer = build_trainer(run, language, base)
    checkpoint = None
    if run.resume_at:
        stop = int(run.resume_at * run.steps)
        checkpoint = f"output/checkpoint-{stop}"
        trainer.add_callback(Preemption(stop))
        trainer.train()
        trainer = build_trainer(run, language, base)
        if run.mistake == "resumed-without-weights":
            trainer.model.save_pretrained("initial")
            for weights in Path("initial").glob("*.safetensors"):
                shutil.copy(weights, checkpoint)
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.state.save_to_json("trainer_state.json")
    return {"before": score(run, language, base), "after": score(run, language, trainer.model)}
