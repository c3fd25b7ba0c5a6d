"""Names, dialects and endings that a user adds in the settings file."""

import re

import pytest
from helpers import ROOT, alarms, falling, lines, steps, values, write

from loss_doctor import LossDoctorError
from loss_doctor.model.series import Role
from loss_doctor.settings import load_settings

LOSSES = falling(30).round(4).tolist()


@pytest.fixture
def manuals_example(tmp_path):
    page = (ROOT / "docs/formats.md").read_text("utf-8")
    return write(tmp_path, re.search(r"(?s)```toml\n(.*?)```", page)[1], "mine.toml")


def test_the_manuals_example(scan, manuals_example):
    text = "".join(f"@{10 * n}|{loss}|{loss + 1} pace=0.01 drift={loss / 2}\n" for n, loss in enumerate(LOSSES, 1))
    diagnosis = scan(text + "SUPERVISOR: worker 3 lost\n", config=manuals_example)
    assert (diagnosis.format, values(diagnosis), steps(diagnosis)[-1]) == ("acme", LOSSES, 300)
    assert diagnosis._run.first(Role.LEARNING_RATE).name == "pace"
    assert alarms(diagnosis) == [("crash", "error", 29)]
    assert scan(lines(LOSSES) + "SUPERVISOR: worker 3 lost\n").verdict == "healthy"


def test_a_name_for_the_loss(scan, tmp_path):
    config = write(tmp_path, '[[names]]\nmeans = "loss"\nwords = "verlies"', "mine.toml")
    diagnosis = scan(lines([2.5, 2.6, 2.4]).replace("loss", "verlies"), config=config)
    assert (diagnosis.loss.name, diagnosis.notices) == ("verlies", ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[endings]]\npattern = 'a+'\nmatches = 'b'", r"\[\[endings\]\] number 1 does not match 'b'"),
        ("[[endings]]\npattern = 'a+'\nignores = 'aa'", "matches 'aa'"),
        ("[[endings]]\npattern = '('\ncues = 'x'", "not a regular expression"),
        ("[[endings]]\nmeans = 'fatl'\npattern = 'a'", "Did you mean 'fatal'"),
        ("[[dialects]]\npatern = 'a'", "Did you mean 'pattern'"),
        ("[[dialects]]\nformat = 'a'", "needs a pattern"),
        ("[[dialects]]\npattern = 'a'\nskip = 'yes'", "must be a bool"),
        ("[[names]]\nmeans = 'loss'", "needs exact, words, only or pattern"),
        ("[[names]]\nwords = 'x'", "Valid: loss"),
        ("names = 3", r"list of tables"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(LossDoctorError, match=message):
        load_settings(write(tmp_path, text, "mine.toml"))
