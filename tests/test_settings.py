import pytest
from helpers import SAMPLES, cli, scan_one, write

from loss_doctor import LossDoctorError
from loss_doctor.cli.manual import rule_manual
from loss_doctor.rules import RULES
from loss_doctor.settings import load_settings

SPIKY = SAMPLES / "tensorboard-spike"


@pytest.mark.parametrize(("name", "heading"), [("lossdoctor.toml", ""), ("pyproject.toml", "[tool.lossdoctor]\n")])
def test_settings_are_found_above_and_flags_win(tmp_path, name, heading):
    write(tmp_path, heading + 'fail-on = "warning"\n', name)
    below = write(tmp_path, "[project]\n", "below/pyproject.toml").parent
    assert cli("scan", SPIKY, cwd=below).returncode == 1
    assert cli("scan", SPIKY, "--fail-on", "error", cwd=below).returncode == 0


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("", "warning"),
        ('ignore = ["spike"]', "healthy"),
        ('[rules.spike]\nseverity = "error"', "failed"),
        ("[rules.spike]\nleast-ratio = 50", "healthy"),
    ],
)
def test_rule_settings(tmp_path, text, verdict):
    assert scan_one(SPIKY, config=write(tmp_path, text, "mine.toml")).verdict == verdict


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('fail_on = "warning"', "Unknown key 'fail_on'. Did you mean 'fail-on'"),
        ('ignore = ["spikes"]', "Unknown rule 'spikes'. Did you mean 'spike'"),
        ("[rules.divergance]", "Did you mean 'divergence'"),
        ("[rules.spike]\nleast-sigma = 3", "Did you mean 'least-sigmas'"),
        ('[rules.spike]\nseverity = "warn"', "Did you mean 'warning'"),
        ("[rules.spike]\nleast-ratio = 0", "at least 1"),
        ('tolerance = "big"', "must be a number"),
        ('hang-timeout = "soon"', "90s, 30m or 2h"),
        ("ignore = [", "mine.toml"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(LossDoctorError, match=message):
        load_settings(write(tmp_path, text, "mine.toml"))


def test_every_key_of_the_file(tmp_path):
    text = """
        format = "json"
        report = ["out.md"]
        fail-on = "never"
        ignore = ["spike"]
        loss = "J"
        pattern = '(?P<loss>.+)'
        input-format = "text"
        baseline = "old.log"
        tolerance = 0
        hang-timeout = "30m"
        grace = 5
    """
    settings = load_settings(write(tmp_path, text, "ci/mine.toml"))
    assert (settings.baseline, settings.tolerance) == ((str(tmp_path / "ci/old.log"),), 0)
    assert (settings.hang_timeout, settings.grace) == (1800, 5)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_manuals_settings_are_a_valid_file(tmp_path, rule):
    text = "[rules." + rule_manual(rule).partition("[rules.")[2]
    expected = {name: setting.default for name, setting in rule.settings.items()}
    assert load_settings(write(tmp_path, text, "mine.toml")).thresholds.get(rule.name, {}) == expected
