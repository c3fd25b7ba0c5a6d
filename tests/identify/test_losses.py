"""Which series is the loss, and what is said when that is not sure."""

import json

import numpy as np
import pytest
from helpers import NAN, alarms, cli, falling, lines, values, write

from loss_doctor import LossDoctorError

GOOD = falling(200).round(4)
BLOWN = np.append(GOOD[:150], GOOD[150:] * 8)
RISING = (1 - GOOD / 6).round(4)


def printed(template, *series):
    return "".join(template.format(n, *row) + "\n" for n, row in enumerate(zip(*series, strict=True), start=1))


@pytest.mark.parametrize(
    "name",
    ["loss_mask", "loss_2d", "d_model64/loss", "weight_loss", "time_loss", "l_total", "train_bce_x10", "bpc", "J"],
)
def test_a_name_is_never_a_veto(scan, name):
    diagnosis = scan(printed(f"step {{}} {name}={{}} acc={{}} lr=0.01", BLOWN, RISING))
    assert (diagnosis.loss.name, alarms(diagnosis)) == (name, [("divergence", "error", 150)])


def test_nan_in_any_term_counts(scan):
    assert alarms(scan(lines(GOOD, loss_mask=[0.5] * 150 + [NAN] * 50))) == [("nan", "error", 150)]


@pytest.mark.parametrize("prefix", ["[dev] ", "test-3 | ", "(eval) "])
def test_a_word_for_evaluation_on_every_line_is_no_split(scan, prefix):
    assert alarms(scan(printed(prefix + "step {} loss {}", [*GOOD[:150], *[NAN] * 50]))) == [("nan", "error", 150)]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (printed("it {} score_x {} top1 {}", GOOD, RISING).replace("score_x", "phi"), "phi"),
        (printed("{} {}", GOOD), "column 2"),
        (printed("{},{},{}", RISING, GOOD), "column 3"),
        (printed("({}, {})", GOOD), "column 2"),
        ("t,phi,hit\n" + printed("{},{},{}", GOOD, RISING), "phi"),
        ("Wall time,Step,Value\n" + printed("1.7e9,{},{}", GOOD), "Value"),
        (json.dumps([[n, loss] for n, loss in enumerate(GOOD)]), "Value"),
    ],
    ids=range(7),
)
def test_one_series_that_acts_as_a_loss_is_judged_as_a_guess(scan, content, name):
    diagnosis = scan(content, name="data")
    assert (diagnosis.loss.name, values(diagnosis), diagnosis.loss.last_step in (199, 200)) == (name, [*GOOD], True)
    assert "that is a guess" in diagnosis.notices[0]


@pytest.mark.parametrize("template", ["it {} phi {} psi {}", "{} {} {}", '{{"it": {}, "phi": {}, "psi": {}}}'])
def test_two_series_that_act_as_a_loss_are_refused_and_each_can_be_chosen(scan, template):
    text = printed(template, GOOD, GOOD * 2)
    with pytest.raises(LossDoctorError, match="add --loss ") as refusal:
        scan(text)
    first, second = str(refusal.value).partition("Numbers seen: ")[2].partition(". ")[0].split(", ")
    assert [values(scan(text, loss=name))[0] for name in (first, second)] == [GOOD[0], GOOD[0] * 2]


@pytest.mark.parametrize(
    "content",
    [
        "Wall time,Step,Value\n" + printed("1.7e9,{},{}", RISING),
        printed("step {} lr {} memory {}", GOOD / 100, GOOD * 100),
    ],
    ids=["accuracy", "named otherwise"],
)
def test_what_is_not_guessed(scan, content):
    with pytest.raises(LossDoctorError, match="no training loss"):
        scan(content, name="data")


def test_a_name_that_changes_midway_is_one_series(scan):
    text = lines(BLOWN[:120]) + lines(BLOWN[120:], first=121).replace("step", "iter").replace("loss", "train_loss")
    assert values(scan(text)) == pytest.approx(BLOWN)


def test_a_changing_word_before_the_name_is_no_new_series(scan):
    words = np.random.default_rng(0).choice(["wiki", "code", "books", "news"], 200)
    assert values(scan(printed("step {} from {} loss {}", words, GOOD))) == [*GOOD]


def test_two_losses_that_take_turns_stay_apart(scan):
    text = "".join(
        f"step {n} {'mlm' if n % 2 else 'qa'} loss {loss * (1 + n % 2 * 3)}\n" for n, loss in enumerate(GOOD)
    )
    assert scan(text).loss.points == 100


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        (
            lines(GOOD[:3]) + printed("{} ~ {}", GOOD),
            "only 3 readings, and other series have more (column 2)",
        ),
        (lines(GOOD[:3]) + printed("at {}, loss <{} units>", GOOD).replace("<", "is about <"), "200"),
        (lines(GOOD[:100]) + "".join(f"step {n} | loss None\n" for n in range(101, 200)), "loss stops at step 100"),
        (
            lines(GOOD) + printed("round {} head_loss {}", GOOD[:50]),
            "50 values of head_loss beside round, after the last reading",
        ),
    ],
    ids=range(4),
)
def test_what_was_left_unused_is_said(scan, text, notice):
    assert notice in " ".join(scan(text).notices)


def test_an_ordinary_log_gives_no_notice(scan):
    assert scan("lr: 0.1\naux_loss: 0.4\n" + lines(GOOD, acc=RISING, val_loss=GOOD) + "Final loss: 1.0\n").notices == ()


def test_explain_shows_each_choice_and_its_rivals(tmp_path):
    text = printed("[rank0] epoch 1 step {0} batch {0} loss {1} kl_loss {1}", GOOD)
    shown = cli("export", "--explain", write(tmp_path, text)).stdout
    parts = ["loss: loss beside", "+4.00  is called a loss", "not kl_loss", "step: step", "not batch", "supervised"]
    assert sorted(parts, key=shown.index) == parts


def test_explain_says_why_nothing_was_chosen(tmp_path):
    done = cli("export", "--explain", write(tmp_path, printed("step {} lr {}", GOOD)))
    assert done.returncode == 0
    assert "loss: none" in done.stdout and "is named as something else" in done.stdout
