"""The two tasks, and one training of either with a change applied."""

import argparse
import platform
import random
import warnings
from functools import partial

import accelerate
import torch
import transformers
from changes import CHECKPOINT_STEP, FREEZE_STEP, STEPS
from sklearn.datasets import load_digits
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    ViTConfig,
    ViTForImageClassification,
)

IGNORED = -100
MODEL_SIZE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


class Text:
    """A causal language model on sentences of unequal length from a Markov chain."""

    batch_size, learning_rate, high_rate = 16, 4e-3, 0.15
    vocabulary, length = 64, 24
    # Model options, by the names under which they reach the log.
    logged_names = (("dtype", "dtype"), ("attn_implementation", "attn_implementation"), ("dropout", "dropout"))

    def arguments(self, change):
        return {"report_to": "none", "logging_steps": 1, "eval_steps": 40}

    def model(self, dropout, attn_implementation):
        config = LlamaConfig(
            vocab_size=self.vocabulary,
            attention_dropout=dropout,
            attn_implementation=attn_implementation,
            use_cache=False,
            **MODEL_SIZE,
        )
        return LlamaForCausalLM(config)

    def data(self, noise, leak):
        # Noise has its own generator, so that the validation set is the same in every run.
        source, corruption = random.Random(0), random.Random(1)
        words = range(1, self.vocabulary)
        successors = {word: source.sample(words, 5) for word in words}

        def example(noise, leak):
            sentence = [source.choice(words)]
            for _ in range(source.randrange(8, self.length)):
                sentence += source.choices(successors[sentence[-1]], weights=(10, 5, 3, 1, 1))
            sentence = [corruption.choice(words) if corruption.random() < noise else word for word in sentence]
            padding = self.length - len(sentence)
            # The model shifts labels left, so shifting them right makes each token its own target.
            labels = [IGNORED, *sentence[:-1]] if leak else sentence
            return {"input_ids": sentence + [0] * padding, "labels": labels + [IGNORED] * padding}

        return [example(noise, leak) for _ in range(960)], [example(0, False) for _ in range(128)]


class Images:
    """A vision transformer on scikit-learn's digits."""

    batch_size, learning_rate, high_rate = 32, 3e-3, 0.05
    # The events hold the model's config, which leaves out the attention implementation and the cast.
    logged_names = (("dropout", "hidden_dropout_prob"),)

    def arguments(self, change):
        return {"report_to": "tensorboard", "logging_steps": 5 if change.high_rate else 2, "eval_steps": 20}

    def model(self, dropout, attn_implementation):
        config = ViTConfig(
            image_size=8,
            patch_size=4,
            num_channels=1,
            num_labels=10,
            hidden_dropout_prob=dropout,
            attn_implementation=attn_implementation,
            **MODEL_SIZE,
        )
        model = ViTForImageClassification(config)
        # By default ViT saves its blocks under older names, which Trainer fails to load on a resume.
        model.save_pretrained = partial(model.save_pretrained, save_original_format=False)
        return model

    def data(self, noise, leak):
        digits, source = load_digits(), random.Random(0)
        images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 8 - 1
        examples = [{"pixel_values": x, "labels": int(y)} for x, y in zip(images, digits.target, strict=True)]
        source.shuffle(examples)
        train, validation = examples[:1440], examples[1440:]
        for example in train:
            if source.random() < noise:
                example["labels"] = source.randrange(10)
            if leak:
                example["pixel_values"].view(-1)[example["labels"]] = 8
        return train, validation


TASKS = {"text": Text(), "images": Images()}


class ChangedTrainer(Trainer):
    """Trainer with the mistakes in the loss and its gradient that no argument can make."""

    def __init__(self, code, **kwargs):
        super().__init__(**kwargs)
        self.code = code
        if code.get("undivided"):
            self.loss_is_scaled_for_ga = True

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        if return_outputs:  # Evaluation stays correct.
            return super().compute_loss(model, inputs, True, num_items_in_batch)
        count = None if self.code.get("undivided") else num_items_in_batch
        return super().compute_loss(model, inputs, False, count) * self.code.get("loss_scale", 1)

    def _clip_grad_norm(self, model):
        if self.code.get("skip_clipping"):
            return self.accelerator.clip_grad_norm_(model.parameters(), float("inf"))
        return super()._clip_grad_norm(model)


class ChangedUpdates(TrainerCallback):
    """The mistakes in the optimizer, the schedule and what is trained."""

    def __init__(self, code):
        self.code = code

    def on_train_begin(self, args, state, control, optimizer, lr_scheduler, **kwargs):
        if self.code.get("forget_moments"):
            optimizer.state.clear()
        if self.code.get("early_scheduler"):
            # The first real step has not happened, and torch's warning would give the mistake away.
            with warnings.catch_warnings(action="ignore"):
                lr_scheduler.step()

    def on_step_begin(self, args, state, control, model, **kwargs):
        if self.code.get("freeze") and state.global_step == FREEZE_STEP:
            blocks = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
            blocks[0].requires_grad_(False)


def train(task, change, name):
    """Train one run, with its checkpoints under output/ in the working directory."""
    torch.set_num_threads(1)
    reference = {
        "output_dir": f"output/{name}",
        "use_cpu": True,
        "seed": 100,
        "max_steps": STEPS,
        "per_device_train_batch_size": task.batch_size,
        "per_device_eval_batch_size": 128,
        "optim": "adamw_torch",
        "learning_rate": task.high_rate if change.high_rate else task.learning_rate,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 12,
        "weight_decay": 0.01,
        "max_grad_norm": 0.7,
        "eval_strategy": "steps",
        "save_steps": CHECKPOINT_STEP,
        "disable_tqdm": False,
    }
    arguments = TrainingArguments(**reference | task.arguments(change) | change.arguments)
    defaults = {"dtype": "float32", "attn_implementation": "sdpa", "dropout": 0.0}
    options = argparse.Namespace(**{key: change.code.get(key, value) for key, value in defaults.items()})
    versions = (f"{library.__name__} {library.__version__}" for library in (torch, transformers, accelerate))
    print(f"python {platform.python_version()}", *versions, sep=", ")
    print(options, arguments, sep="\n")

    transformers.set_seed(arguments.seed)
    model = task.model(options.dropout, options.attn_implementation).to(getattr(torch, options.dtype))
    train_set, validation_set = task.data(change.code.get("noise", 0), change.code.get("leak", False))
    trainer = ChangedTrainer(
        change.code,
        model=model,
        args=arguments,
        train_dataset=train_set,
        eval_dataset=validation_set,
        compute_metrics=accuracy if isinstance(task, Images) else None,
        callbacks=[ChangedUpdates(change.code)],
    )
    trainer.train(resume_from_checkpoint=arguments.resume_from_checkpoint)


def accuracy(prediction):
    return {"accuracy": (prediction.predictions.argmax(-1) == prediction.label_ids).mean().item()}
