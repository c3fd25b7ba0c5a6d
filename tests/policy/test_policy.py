import pytest
from helpers import cli, falling, lines, write

from loss_doctor import check
from loss_doctor.measure import Measurements
from loss_doctor.policy import decide
from loss_doctor.policy.base import Level
from loss_doctor.policy.limits import LIMITS
from loss_doctor.rules import RULES, divergence
from loss_doctor.rules.base import Size, Symptom
from loss_doctor.settings import Settings
from loss_doctor.stats.estimate import Certainty


@pytest.mark.parametrize(
    ("size", "certainty", "level"),
    [
        (Size.RUINOUS, Certainty.SURE, Level.ERROR),
        (Size.RUINOUS, Certainty.LIKELY, Level.WARNING),
        (Size.RUINOUS, Certainty.POSSIBLE, Level.DOUBT),
        (Size.RUINOUS, Certainty.UNSUPPORTED, Level.SILENT),
        (Size.NOTABLE, Certainty.SURE, Level.WARNING),
        (Size.HARMLESS, Certainty.SURE, Level.INFO),
    ],
)
def test_only_what_is_ruinous_and_sure_fails_a_run(size, certainty, level):
    rule, measurements = divergence.RULE, Measurements(check(falling())._run)
    symptom = Symptom(size, "It went up", certainty=certainty)
    assert decide(rule, symptom, measurements, Settings().thresholds_for(rule)).level is level


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rules_manual_gives_every_limit_on_it(rule):
    def words(text):
        return text.replace("`", "").split()

    manual = " ".join(words(cli("rules", rule.name).stdout))
    assert rule.name in manual
    assert [limit.when for limit in LIMITS if rule in limit.rules and " ".join(words(limit.when)) not in manual] == []


def test_explain_says_what_was_measured_and_why_a_rule_was_silent(tmp_path):
    losses = falling(400)
    losses[300:] *= 1.3
    said = cli("export", "--explain", write(tmp_path, lines(losses))).stdout
    assert "measured, with 95% intervals" in said
    assert "divergence: silent: loss ends at 1.3x its best level, which loses too little" in said
    assert "level-shift: warning: Loss stepped up at step 301" in said
    assert "overfitting: not checked: no evaluation loss in the log" in said
