import math

import numpy as np
import pytest
from helpers import alarms, falling, lines, steps, values

from loss_doctor import LossDoctorError
from loss_doctor.model.log import Origin
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.text.engine import TextEngine
from loss_doctor.readers.text.interpreter import Interpreter


def columns_of(text):
    engine = TextEngine(ReadOptions())
    engine.feed(text.encode() + b"\n")
    return engine.log(Origin("run.log")).columns


def fields_of(text):
    return {column.name: column.value.tolist() for column in columns_of(text)}


@pytest.mark.parametrize("spelling", ["%r", "%.4f", "%.3e", "%g", "%.17g", "%.25f", "%+.2E", "%.0f"])
def test_numbers_come_out_as_python_reads_them(spelling):
    rng = np.random.default_rng(0)
    texts = [spelling % number for number in (rng.normal(0, 1, 3000) * 10.0 ** rng.integers(-35, 35, 3000)).tolist()]
    found = fields_of("\n".join(f"loss: {text}" for text in texts))
    np.testing.assert_allclose(found["loss"], [float(text) for text in texts], rtol=4e-16)


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *((text, math.nan) for text in ("nan", "NaN", "-nan", "-nan(ind)", "nan.0", "nanxxx", "-1.#IND", "1.#QNAN0")),
        *((text, math.inf) for text in ("inf", "Infinity", "+inf", "1.#INF", "1.#INF00", "inf.0", "1e999")),
        ("tensor(nan, device='cuda:0')", math.nan),
        ("-inf", -math.inf),
        ("1,234.5", 1234.5),
        (".5", 0.5),
        ("5.", 5),
        ("\u22120.25", -0.25),
    ],
)
def test_spellings(text, number):
    assert fields_of(f"step 3 loss: {text} acc: 0.5")["loss"] == pytest.approx([number], nan_ok=True)


@pytest.mark.parametrize(
    "line",
    [
        "model size = 0.00 MiB (-nan BPW)",
        "step_avg:nanms",
        "number of nan iterations: 0",
        "Epoch 1: val_loss improved from inf to 0.5",
        "Using colossalai 0.3",
        "loss_scale: 65536 loss_weight=0.5 best loss 0.1",
        "Calculating loss...:  4%|▍ | 1/25 [00:02<01:06,  2.77s/it]",
        "loss time: 0.35s",
    ],
)
def test_decoys_are_no_training_loss(scan, line):
    with pytest.raises(LossDoctorError, match="no training loss"):
        scan(f"{line}\n" * 3)


def test_names_that_differ_only_in_digits_stay_apart():
    found = fields_of("step 1 task1_loss 0.5\nstep 1 task2_loss 7.5\nstep 2 task1_loss 0.25")
    assert (found["task1_loss"], found["task2_loss"]) == ([0.5, 0.25], [7.5])


@pytest.mark.parametrize("name", ["task{}_loss", "loss@{}", "top-{} loss", "loss ({})"])
def test_one_log_lends_no_names_to_the_next(name):
    first, second = (fields_of(f"step 1 | {name.format(digit)}: 0.5") for digit in (1, 5))
    assert [key.replace("1", "5") for key in first] == list(second)


def test_lines_run_together(scan):
    assert values(scan("step 1 loss 3.0 step 2 loss 2.0 step 3 loss 1.5 step 4 loss 1.25\n")) == [3, 2, 1.5, 1.25]


def test_a_new_header_changes_what_rows_mean(scan):
    text = "x\n" * 13 + "step  loss  acc\n1  2.5  0.1\n2  2.0  0.2\nstep  acc  loss\n3  0.3  1.5\n4  0.4  1.0\n"
    assert values(scan(text)) == [2.5, 2.0, 1.5, 1.0]


def test_llama_cpp_placeholder_is_no_reading(scan):
    row = "train_opt_callback: iter={:6} sample=1/90 sched={:.6f} loss={} |->\n"
    diagnosis = scan(row.format(0, 0, "0.000000") + row.format(1, 0.01, "10.373500") + row.format(2, 0.02, "-nan(ind)"))
    (found,) = diagnosis.findings
    assert (diagnosis.format, diagnosis.loss.points) == ("llama.cpp", 2)
    assert (found.rule, found.index, found.step, found.line, found.last_good_step) == ("nan", 1, 2, 3, 1)


def test_a_rank_that_prints_a_placeholder_is_passed_over(scan):
    row = "[rank{}]: step: {}  loss: {:.4f}  memory: 9.50GiB  tps: 5,120\n"
    text = "".join(row.format(0, n, -1) + row.format(7, n, 9 - n) for n in range(1, 6))
    assert values(scan(text)) == [8, 7, 6, 5, 4]


@pytest.mark.parametrize(
    "cut", ["step 41 | loss 1", "step 41 | loss 0.", "step 41 | loss 0.0", "step 41 | lo", "step 4"]
)
def test_a_line_cut_off_gives_no_reading(scan, cut):
    assert scan(lines(falling(40)) + cut).loss.points == 40


def test_a_whole_last_line_needs_no_line_end(scan):
    assert scan(lines(falling(40)).rstrip()).loss.points == 40


def test_loss_option_takes_any_name(scan):
    text = "".join(f"it {n} J {9 - n % 2} mem 0.{n}\n" for n in range(1, 6))
    with pytest.raises(LossDoctorError, match=r"Numbers seen: J, mem.*add --loss J;.*--pattern"):
        scan(text)
    assert values(scan(text, loss="J")) == [8, 9, 8, 9, 8]
    with pytest.raises(LossDoctorError, match=r"no series named 'K'.*J"):
        scan(text, loss="K")


def test_pattern_option(scan):
    diagnosis = scan("<3|2.5>\nloss 9\n<4|nan>\n", pattern=r"<(?P<step>\d+)\|(?P<loss>[^>]+)>")
    assert (steps(diagnosis), alarms(diagnosis)) == ([3, 4], [("nan", "error", 1)])


@pytest.mark.parametrize("pattern", ["(", r"(?P<step>\d+)"])
def test_a_bad_pattern_is_named(scan, pattern):
    with pytest.raises(LossDoctorError, match="--pattern"):
        scan("loss 1\n", pattern=pattern)


def test_a_finished_run_with_no_loss_is_not_judged(scan):
    text = "Loading dataset\n***** Running training *****\n{'train_runtime': 3.0, 'train_loss': 1.5, 'epoch': 1.0}\n"
    with pytest.raises(LossDoctorError, match="finished, but logged no training loss"):
        scan(text)


def test_training_in_an_unknown_format_is_not_called_never_started(scan):
    text = "Loading dataset\nStarting training\n" + "".join(f"{n} ~ {2.25 - n / 100:.2f}\n" for n in range(30))
    with pytest.raises(LossDoctorError, match="no training loss"):
        scan(text)


def test_a_count_beside_the_word_is_not_taken_for_the_loss(scan):
    with pytest.raises(LossDoctorError, match="no training loss"):
        scan("".join(f"Computing loss {32 * n} ~ 0.5\n" for n in range(1, 30)))


@pytest.mark.parametrize(
    ("line", "number"),
    [("step 3 loss 2,4125 lr 0,001", 2.4125), ("step 3 loss 2.5000D+02", 250), ("step 1,000, loss 1,234.5", 1234.5)],
)
def test_decimal_commas_and_fortran_exponents(line, number):
    assert fields_of(line)["loss"] == [number]


def test_every_number_is_kept_with_its_unit():
    columns = columns_of("step 25K loss 0.5 min 0.1 mem: 20.5GiB acc 91.5% dt 30 ms")
    found = {column.name: (column.value[0], column.unit) for column in columns}
    assert found == {
        "step": (25_000, ""), "loss": (0.5, ""), "min": (0.1, ""), "mem": (20.5, "GiB"), "acc": (91.5, "%"), "dt": (30, "ms"),
    }  # fmt: skip


@pytest.mark.parametrize("order", [("utf-8", "utf-16"), ("utf-8", "utf-16-le")])
def test_a_log_that_was_appended_to_in_another_encoding(scan, order):
    losses = falling(60).round(4).tolist()
    assert values(scan(lines(losses[:30]).encode(order[0]) + lines(losses[30:], first=31).encode(order[1]))) == losses


def test_text_that_leaves_utf_16_is_refused_and_not_half_read(scan):
    with pytest.raises(LossDoctorError, match="begins in UTF-16"):
        scan(lines(falling(30)).encode("utf-16") + lines(falling(30), first=31).encode())


def test_ids_and_generated_text_make_no_new_shapes(scan, monkeypatch):
    rng = np.random.default_rng(0)
    losses = falling(8000).round(4).tolist()
    words = ["".join(letters) for letters in rng.choice(list("bcdfghjkmnpqwxyz"), (500, 6))]
    words += ["that", "valley", "models", "saving", "the", "limit"] * 20  # each holds a cue
    rows = [
        f"batch={rng.bytes(8).hex()} step {n} loss {loss}\n[{n}] sample: {' '.join(rng.choice(words, 8))}\n"
        for n, loss in enumerate(losses)
    ]
    calls = []  # counted because they are what takes the time, and a count does not vary with the machine
    interpret = Interpreter.interpret

    def counting(self, frame):
        calls.append(frame)
        return interpret(self, frame)

    monkeypatch.setattr(Interpreter, "interpret", counting)
    diagnosis = scan("".join(rows) + "step 8000 loss nan\nworker 3 says: Segmentation fault\n")
    assert values(diagnosis)[:-1] == losses
    assert [(found.rule, found.line) for found in diagnosis.findings if found.severity == "error"] == [
        ("nan", 16_001),
        ("crash", 16_002),
    ]
    assert len(calls) < 800


@pytest.mark.parametrize("digits", ["\uff17", "\u0664\u0662"])
def test_digits_of_other_scripts_shift_no_number(digits):
    assert fields_of(f"fold {digits} step 3 loss 0.25 lr {digits}") == {"step": [3], "loss": [0.25]}
