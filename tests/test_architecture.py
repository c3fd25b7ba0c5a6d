import ast
import subprocess
import sys

import pytest
from helpers import ROOT, SAMPLES

from loss_doctor.cli.manual import rules_page
from loss_doctor.model.results import DOUBTS
from loss_doctor.model.stops import SILENCES
from loss_doctor.rules import RULES

PACKAGE = ROOT / "loss_doctor"
GROUND = {"model", "errors", "display"}
MAY_IMPORT = {
    "model": set(),
    "stats": set(),
    "formats": set(),
    "readers": {"formats"},
    "identify": {"formats", "stats"},
    "sources": {"formats", "readers", "stats"},
    "measure": {"stats"},
    "parity": {"stats", "sweep"},
    "rules": {"measure", "parity", "stats"},
    "policy": {"rules", "measure", "stats"},
    "diagnose": {"policy", "rules", "measure", "stats", "settings"},
    "reports": {"stats"},
    "sweep": {"stats"},
    "loop": {"api", "pipeline", "readers", "settings", "sources"},
    "callbacks": {"api", "live", "loop", "output", "pipeline"},
    "live": {"diagnose", "output", "pipeline", "readers", "reports", "rules", "settings", "sources", "version"},
}


def imports_in(source, package=("loss_doctor",)):
    """The modules of ours that this code imports, however it spells them."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            found |= {".".join(filter(None, (*base, node.module, alias.name))) for alias in node.names}
    return {name.removeprefix("loss_doctor.") for name in found if name.startswith("loss_doctor.")}


def imports_of(file):
    return imports_in(file.read_text("utf-8"), file.parent.relative_to(ROOT).parts)


@pytest.mark.parametrize(
    "line",
    [
        "from loss_doctor import cli",
        "import loss_doctor.cli.app",
        "from loss_doctor.cli import x",
        "from .. import cli",
    ],
)
def test_every_spelling_of_an_import_is_seen(line):
    assert {name.partition(".")[0] for name in imports_in(line, ("loss_doctor", "rules"))} == {"cli"}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_layers_import_only_what_lies_below_them(layer):
    used = {name.partition(".")[0] for file in (PACKAGE / layer).rglob("*.py") for name in imports_of(file)}
    assert layer in used
    assert used <= GROUND | MAY_IMPORT[layer] | {layer}


def test_readers_assign_no_roles():
    assert not {
        name for file in (PACKAGE / "readers").rglob("*.py") for name in imports_of(file) if "model.run" in name
    }


def test_each_rule_stands_alone_and_is_listed():
    files = [file for file in (PACKAGE / "rules").glob("*.py") if file.stem not in ("__init__", "base")]
    assert {file.stem for file in files} == {rule.name.replace("-", "_") for rule in RULES}
    assert {name.split(".")[1] for file in files for name in imports_of(file) if name.startswith("rules")} == {"base"}


def nodes_of(file):
    return ast.walk(ast.parse(file.read_text("utf-8")))


def test_a_rules_name_is_spelled_only_in_its_own_file():
    # The others are also a float, a status, a series' role, a cause or a mark on a plot.
    names = {rule.name for rule in RULES} - {"nan", *DOUBTS, "grad-norm", "loss-scale", "memory-leak", "restart"}
    spelled = {
        (file.relative_to(PACKAGE).as_posix(), node.value)
        for file in PACKAGE.rglob("*.py")
        for node in nodes_of(file)
        if isinstance(node, ast.Constant) and node.value in names
    }
    in_stored_logs = {("model/stops.py", reason) for reason in SILENCES}
    assert spelled == {(f"rules/{name.replace('-', '_')}.py", name) for name in names} | in_stored_logs


def test_only_the_model_reads_the_private_fields_of_results():
    readers = {
        file.relative_to(PACKAGE).as_posix()
        for file in PACKAGE.rglob("*.py")
        for node in nodes_of(file)
        if isinstance(node, ast.Attribute) and node.attr in ("_run", "_curves") and ast.unparse(node.value) != "self"
    }
    assert readers == {"model/results.py"}


@pytest.mark.parametrize("sample", ["nan.log", "tensorboard-diverged", "wandb-nan.wandb"])
def test_heavy_libraries_load_only_where_used(sample):
    code = "import sys, loss_doctor.cli.app; loss_doctor.scan(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, SAMPLES / sample], text=True).split()
    assert not {"polars", "scipy.stats", "tbparse", "tensorboard", "wandb", "pandas"} & set(loaded)


def test_the_rules_page_is_current():
    assert (ROOT / "docs/rules.md").read_text("utf-8") == rules_page(), "run scripts/make_docs.py"
