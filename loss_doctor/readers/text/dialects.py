"""What cannot be inferred about a trainer's lines. The tests check every sample."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from loss_doctor.model.log import Fact, Role
from loss_doctor.readers.text.fields import NUMBER

NAN = float("nan")


class Dialect(NamedTuple):
    format: str  # empty for lines that many trainers print
    cue: str  # a lower-case part of every such line: a cheap test before the pattern
    # Named groups are fields, with NUM standing for any number. The rest of the line is read as usual.
    pattern: str
    samples: Mapping[str, Mapping[str, float]]
    roles: Mapping[str, Role] = {}  # for names that the vocabulary does not know
    # Values that together mark a stand-in for a loss, which is no reading.
    placeholder: Mapping[str, float] = {}
    implies: tuple[str, Role] | None = None  # a count of one that the line stands for
    without_loss: tuple[str, Role] | None = None  # the same, but only if the line has no loss
    ignored: bool = False
    facts: tuple[Fact, ...] = ()

    def search(self, text: str) -> re.Match[str] | None:
        return re.search(self.pattern.replace("NUM", NUMBER), text)


_SKIP = ("skipped update", Role.SKIPPED)

DIALECTS = (
    Dialect(
        "llama.cpp",
        "train_opt_callback",
        r"train_opt_callback:",
        {"train_opt_callback: iter=  7 sample=57/900 sched=0.070000 loss=3.250000 dt=00:00:02 |->": {
            "iter": 7, "sched": 0.07, "loss": 3.25}},
        roles={"sched": Role.RATE},
        placeholder={"iter": 0, "loss": 0},
    ),
    Dialect(
        "llama.cpp",
        "data=",
        r"(?:train|val): +\[.{0,80}\] data=(?P<batch>\d+)/\d+",
        {"train: [██▎  ] data=0000012/0000040 loss=4.12500±0.03125 acc=9.00±0.50% t=00:00:01": {
            "batch": 12, "loss": 4.125}},
        facts=(Fact.RUNNING_MEAN,),
    ),
    Dialect(
        "transformers",
        "train_runtime",
        r"""['"]train_runtime['"]:""",
        {"{'train_runtime': 12.5, 'train_samples_per_second': 80.0, 'train_loss': 1.75, 'epoch': 2.0}": {}},
        ignored=True,
    ),
    Dialect(
        "transformers",
        "train_loss",
        r"(?:^|\s)\s?train_loss {2,}= ",
        {"  train_loss               =     1.7500": {}},
        ignored=True,
    ),
    Dialect(
        "transformers",
        "{'loss':",
        r"\{'loss':.*'(?:learning_rate|epoch)':",
        {"{'loss': '1.25', 'grad_norm': 'nan', 'learning_rate': '4e-05', 'epoch': '0.5'}": {
            "loss": 1.25, "grad_norm": NAN, "learning_rate": 4e-5, "epoch": 0.5}},
        facts=(Fact.TRANSFORMERS,),
    ),
    Dialect("", "wandb", r"^\W*wandb\0*: ", {"wandb:   train/loss 0.75": {}}, ignored=True),
    Dialect(
        "",
        "(",
        r"\b(?:Namespace|\w{0,40}(?:Arguments|Config))\(\w+=",
        {"Namespace(lr=0.1, aux_loss=0.4, epochs=90)": {}},
        ignored=True,
    ),
    Dialect(
        "megatron",
        "number of skipped iterations",
        r"number of skipped iterations: +(?P<skipped_iterations>\d+)",
        {
            " iteration  30/ 900 | lm loss: 7.500000E+00 | number of skipped iterations:  0 |": {
                "iteration": 30, "lm loss": 7.5, "skipped_iterations": 0},
            " iteration  31/ 900 | grad norm: nan | number of skipped iterations:  0 |": {
                "iteration": 31, "grad norm": NAN, "skipped_iterations": 0, "loss omitted": 1},
        },
        roles={"skipped_iterations": Role.SKIPPED},
        without_loss=("loss omitted", Role.LOSS_OMITTED),
    ),
    Dialect(
        "torchtitan",
        "tps:",
        r"step:.{1,40}loss:.{1,120}memory:",
        {"[rank0]: step: 10  loss:  8.1250  memory: 9.50GiB(12.00%)  tps: 5,120": {
            "rank": 0, "step": 10, "loss": 8.125}},
        placeholder={"loss": -1},
    ),
    Dialect(
        "torchtune",
        "|loss:",
        r"(?<!\d)(?P<epoch>\d+)\|(?P<step>\d+)\|(?=Loss:)",
        {"2|31|Loss: 0.875:  31%|███  | 31/100 [00:31<01:09,  1.00it/s]": {"epoch": 2, "step": 31, "Loss": 0.875}},
    ),
    Dialect(
        "llm.c",
        "s:",
        r"^s:(?P<step>\d+) (?=trl:|tel:)",
        {"s:40 trl:6.5000 lr:0.000030 norm:1.25": {"step": 40, "trl": 6.5, "lr": 3e-5, "norm": 1.25},
         "s:50 tel:6.2500": {"step": 50, "tel": 6.25}},
        roles={"trl": Role.LOSS, "tel": Role.EVAL_LOSS},
    ),
    Dialect(
        "darknet",
        " avg",
        r"^\s*(?P<iteration>\d+): (?P<loss>NUM), NUM avg(?: loss)?, (?P<lr>NUM) rate",
        {" 210: 12.500000, 14.250000 avg loss, 0.000020 rate, 1.5 seconds, 13440 images": {
            "iteration": 210, "loss": 12.5, "lr": 2e-5}},
    ),
    Dialect(
        "darknet",
        "region",
        r"Region \d+ Avg",
        {"v3 (iou loss, Normalizer: (iou: 0.07) Region 139 Avg (IOU: -nan), count: 0, class_loss = 0.5": {}},
        ignored=True,
    ),
    Dialect(
        "espnet",
        "epoch:train:",
        r"(?<!\d)(?P<epoch>\d+)epoch:train:\d+-(?P<batch>\d+)batch",
        {"INFO: 3epoch:train:101-200batch: loss_att=40.250, loss=52.500": {
            "epoch": 3, "batch": 200, "loss_att": 40.25, "loss": 52.5}},
    ),
    Dialect(
        "keras",
        "- loss:",
        r"(?:ETA:|/step|/sample|\ds) .{0,400}?(?=- loss:)",
        {" 12/50 [====>.........] - ETA: 3s - loss: 0.6250 - accuracy: 0.7000": {"loss": 0.625}},
        facts=(Fact.RUNNING_MEAN,),
    ),
    Dialect(
        "",
        "tensor(",
        r"^\s*tensor\(\[?(?P<tensor>NUM)\]?(?:, (?:device|grad_fn|dtype)=[^()]{0,80})?\)\s*$",
        {"tensor(0.6250, grad_fn=<NllLossBackward0>)": {"tensor": 0.625}},
        roles={"tensor": Role.LOSS},
    ),
    Dialect(
        "",
        "loss:",
        r"^\[(?P<epoch>\d+), *(?P<batch>\d+)\] (?=loss:)",
        {"[2,  4000] loss: 1.375": {"epoch": 2, "batch": 4000, "loss": 1.375}},
    ),
    Dialect(
        "nanoGPT",
        " train ",
        r"^(?P<step>\d+) train (?P<loss>NUM)\s*$",
        {"40 train 6.500000": {"step": 40, "loss": 6.5}},
    ),
    Dialect(
        "",
        "snapshot",
        r"Snapshot (?P<step>\d+)",
        {"Snapshot 500 saved, average loss: 9.5": {"step": 500, "average loss": 9.5}},
    ),
    Dialect(
        "",
        "overflow",
        r"(?i)overflow.{0,120}?(?:reducing(?: loss scale)? to|setting loss scale to:?|hysteresis is) "
        r"(?P<loss_scale>(?<!is )NUM)?",
        {
            "OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 1024, reducing to 512": {
                "loss_scale": 512, "skipped update": 1},
            "NOTE: gradient overflow detected, ignoring gradient, setting loss scale to: 8.0": {
                "loss_scale": 8, "skipped update": 1},
        },
        implies=_SKIP,
    ),
)  # fmt: skip
