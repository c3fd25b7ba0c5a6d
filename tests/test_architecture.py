import ast
import subprocess
import sys

import pytest
from helpers import ROOT, SAMPLES

from loss_doctor.cli.manual import rules_page
from loss_doctor.rules import RULES

PACKAGE = ROOT / "loss_doctor"
GROUND = {"model", "errors", "limits", "vocabulary", "display", "stats"}


def imports_of(file):
    nodes = ast.walk(ast.parse(file.read_text("utf-8")))
    modules = (node.module for node in nodes if isinstance(node, ast.ImportFrom))
    return {module.removeprefix("loss_doctor.") for module in modules if module.startswith("loss_doctor.")}


@pytest.mark.parametrize("layer", ["readers", "assemble", "rules", "reports", "stats"])
def test_layers_do_not_import_one_another(layer):
    used = {name.partition(".")[0] for file in (PACKAGE / layer).rglob("*.py") for name in imports_of(file)}
    assert used <= GROUND | {layer}


def test_each_rule_stands_alone_and_is_listed():
    files = [file for file in (PACKAGE / "rules").glob("*.py") if file.stem not in ("__init__", "base")]
    assert {file.stem for file in files} == {rule.name.replace("-", "_") for rule in RULES}
    assert {name for file in files for name in imports_of(file) if name.startswith("rules")} == {"rules.base"}


@pytest.mark.parametrize("sample", ["nan.log", "tensorboard-diverged", "wandb-nan.wandb"])
def test_heavy_libraries_load_only_where_used(sample):
    code = "import sys, loss_doctor.cli; loss_doctor.scan(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, SAMPLES / sample], text=True).split()
    assert not {"polars", "scipy", "tbparse", "tensorboard", "wandb", "pandas"} & set(loaded)


def test_the_rules_page_is_current():
    assert (ROOT / "docs/rules.md").read_text("utf-8") == rules_page(), "run scripts/make_docs.py"
