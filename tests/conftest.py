import pytest
from helpers import scan_one, write


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch, tmp_path):
    # An internal error must fail the test, not pass for a clear refusal.
    monkeypatch.setenv("LOSSDOCTOR_DEBUG", "1")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8")
    for name in ("GITHUB_STEP_SUMMARY", "FORCE_COLOR", "NO_COLOR", "LOSSDOCTOR_WEBHOOK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scan(tmp_path):
    """Diagnoses one run, given as the content of its file."""
    return lambda content, name="run.log", **options: scan_one(write(tmp_path, content, name), **options)
