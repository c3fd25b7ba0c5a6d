import json
import shutil

import pytest
from helpers import SAMPLES, event_file, event_record, field, scan_one, traceback_of, wandb_file, wandb_row, write
from sweeps import compared, curve, log_of

from loss_doctor.sweep.differences import differences

LOG = log_of(curve(length=30))
SCALARS = [("loss", step, loss) for step, loss in enumerate(curve(length=30).tolist())]


def settings_of(*paths):
    """Of each run, in the types that `compare` gives them."""
    found = [run._run.hyperparameters for run in compared(*paths).diagnoses]
    return [
        {name: values[0] for name, values in differences([settings, dict.fromkeys(settings, "other")])}
        for settings in found
    ]


@pytest.mark.parametrize(
    "dump",
    [
        "Namespace(lr=0.001, opt='adam')",
        "2025-01-01 10:00:00,123 - train - INFO - args: Namespace(lr=1e-3, opt='adam')",
        "\x1b[32mconfig\x1b[0m: {'lr': 0.001, 'opt': 'adam'}",
        '{\n  "lr": 0.001,\n  "opt": "adam"\n}',
        "[INFO|trainer.py:12] 2025-01-01 10:00:00,1 >> TrainingArguments(\nlr=0.001,\nopt=adam,\n)",
        "------ arguments ------\n  lr ........... 0.001\n  opt .......... adam\n------ end ------",
        "[2025-01-01 10:00:00,123][__main__][INFO] - lr: 0.001\nopt: adam",
        "10:00:00 | INFO | Settings:\n10:00:00 | INFO |   lr = 0.001\n10:00:00 | INFO |   opt = adam",
        "INFO:root:lr: 0.001\nINFO:root:opt: adam",
        "Starting with lr=0.001, opt=adam",
        "python train.py --lr 0.001 --opt=adam",
        "|param|value|\n|-|-|\n|lr|0.001|\n|opt|adam|",
        "lr=0.001 opt=adam\nNet(\n  (fc): Linear(in_features=3, out_features=4)\n)\nLoading:  50%|#   | 1/2",
    ],
)
def test_printed_dumps(tmp_path, dump):
    assert settings_of(write(tmp_path, f"{dump}\n{LOG}best: 3\nworst: 4\n")) == [{"lr": 0.001, "opt": "adam"}]


def test_nested_and_awkward_values(tmp_path):
    dump = (
        "Namespace(betas=(0.9, 0.99), device=device(type='cuda'), text='a, b)', clip=None, net={'act': <Act.X: 1>})\n"
    )
    assert settings_of(write(tmp_path, f"{dump}data:\n  size: 3\n  shuffle: True\nepochs: 2\n{LOG}")) == [
        {
            "betas": "(0.9, 0.99)",
            "device": "device(type='cuda')",
            "text": "a, b)",
            "clip": None,
            "net.act": "<Act.X: 1>",
        }
        | {"data.size": 3, "data.shuffle": True, "epochs": 2}
    ]


def test_an_early_crash_has_its_settings_and_no_more(tmp_path):
    log = "Namespace(bs=512)\n" + traceback_of("torch.OutOfMemoryError: CUDA out of memory") + "rank: 0\nexitcode: 1\n"
    assert settings_of(write(tmp_path, log)) == [{"bs": 512}]


@pytest.mark.parametrize(
    ("log", "config", "text"),
    [
        ("train.log", "config.json", '\ufeff{"lr": 0.001}'),
        ("logs/train.log", "train_args.yml", "lr: 1e-3"),
        ("train.log", "params.toml", "lr = 0.001"),
        ("train.log", "args.txt", "lr: 0.001"),
        ("train.log", ".hydra/config.yaml", "lr: 0.001"),
        ("version_0/out.log", "version_0/hparams.yaml", "!!python/object/new:lightning.AttributeDict\ndictitems:\n  lr: 0.001"),
        ("files/output.log", "files/config.yaml", "wandb_version: 1\n_wandb:\n  value: {a: 1}\nlr:\n  desc: null\n  value: 0.001"),
        ("a7.log", "a7.yaml", "<<: {lr: 0.001}"),
    ],
)  # fmt: skip
def test_files_beside_a_run(tmp_path, log, config, text):
    write(tmp_path / "run", text, config)
    file = write(tmp_path / "run", LOG, log)
    archive = shutil.make_archive("packed", "zip", "run")
    assert settings_of("run", file, archive) == [{"lr": 0.001}] * 3
    assert scan_one("run")._run.hyperparameters == {}


def test_the_log_knows_better_than_a_file_of_defaults(tmp_path):
    write(tmp_path, "lr: 0.1\nbs: 8", "config.yaml")
    assert settings_of(write(tmp_path, f"Namespace(lr=0.5)\n{LOG}")) == [{"lr": 0.5, "bs": 8}]


@pytest.mark.parametrize("logs", [("a.log", "b.log"), ("lightning_logs/version_0/out.log", "lightning_logs/version_1/out.log")])  # fmt: skip
def test_a_file_beside_several_runs_is_credited_to_none(tmp_path, logs):
    write(tmp_path / "sweep", "lr: 0.1", "config.yaml")
    files = [write(tmp_path / "sweep", log_of(curve(length=30, seed=n)), log) for n, log in enumerate(logs)]
    write(tmp_path, '{"bs": 8}', files[1].with_name(f"{files[1].stem}_config.json"))
    assert settings_of("sweep") == settings_of(*files) == [{}, {"bs": 8}]
    assert "config.yaml lies beside several runs" in compared(files[0]).diagnoses[0].notices[0]


def test_ranks_and_twins_share_their_runs_settings(tmp_path):
    for name in ("rank0.log", "rank1.log"):
        write(tmp_path / "run", "Namespace(bs=8)\n" + log_of([loss for *_, loss in SCALARS], 0), name)
    write(tmp_path / "run", event_file(SCALARS), "lightning_logs/version_0/events.out.tfevents.1")
    write(tmp_path / "run", "lr: 0.1", "lightning_logs/version_0/hparams.yaml")
    write(tmp_path / "run", '{"wd": 0.5}', "config.json")
    assert settings_of("run") == [{"bs": 8, "lr": 0.1, "wd": 0.5}]


def test_yaml_is_never_constructed_or_expanded(tmp_path):
    bomb = "".join(
        f"l{n}: &l{n} [{f'*l{n - 1}, ' * 9}]\nm{n}: &m{n} {{a: *m{n - 1}, b: *m{n - 1}}}\n" for n in range(1, 40)
    )
    text = "x: !!python/object/apply:os.mkdir [made]\nopt: !!python/name:torch.optim.SGD ''\nl0: &l0 x\nm0: &m0 x\n"
    write(tmp_path, text + bomb, "hparams.yaml")
    settings = compared(write(tmp_path, LOG)).diagnoses[0]._run.hyperparameters
    assert (settings["x"], settings["opt"], (tmp_path / "made").exists()) == (["made"], "torch.optim.SGD", False)
    bottomless = []
    for _ in range(40):
        bottomless = [bottomless] * 9
    assert len(differences([{"a": bottomless}, {"a": 1}])[0].values[0]) < 300


@pytest.mark.parametrize(("name", "text"), [("config.json", "{"), ("config.yaml", "a: [" * 500), ("config.yaml", "\1")])
def test_a_broken_file_is_mentioned(tmp_path, name, text):
    write(tmp_path, text, name)
    (run,) = compared(write(tmp_path, LOG)).diagnoses
    assert run.notices == (f"The settings in {name} were left out: it is not valid {name[7:].upper()}.",)


def test_wandbs_config_with_its_updates(tmp_path):
    def config(*items):
        return b"".join(field(1, path + field(16, json.dumps(value))) for path, value in items)

    start = field(17, field(4, config((field(1, "lr"), 0.1), (field(1, "net"), {"depth": 2}), (field(1, "_wandb"), {"a": 1}))))  # fmt: skip
    update = field(5, config((field(1, "lr"), 0.2), (field(2, "data") + field(2, "size"), 9)))
    rows = [wandb_row({"_step": step, "loss": loss}) for _, step, loss in SCALARS]
    file = write(tmp_path, wandb_file([start, update, *rows]), "run-a.wandb")
    assert settings_of(file, SAMPLES / "wandb-nan.wandb") == [
        {"lr": 0.2, "net.depth": 2, "data.size": 9},
        {"batch_size": 128},
    ]


@pytest.mark.parametrize("folder", ["run", "run/1700000000.123"])
def test_tensorboards_hparams_also_in_pytorchs_own_folder(tmp_path, folder):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    given = {"lr": 0.001, "opt": "adam", "amp": False, "wd": 0}
    hparams = event_record(Event(summary=hparams_pb(given)).SerializeToString())
    write(tmp_path / "run", event_file(SCALARS), "events.out.tfevents.1")
    scalars = [] if folder == "run" else [("loss", 0, 9.0)]
    write(tmp_path / folder, event_file(scalars) + hparams, "events.out.tfevents.2")
    assert settings_of("run") == [given]
    assert scan_one("run").loss.points == 30


def test_text_and_numbers_are_one_value_and_two_names_one_setting():
    runs = [
        {"lr": "1e-3", "amp": "True", "bs": "8", "opt": {"bs": 8}},
        {"lr": 0.001, "amp": True, "bs": 16.0, "opt": {"bs": 16}},
    ]
    assert differences(runs) == [("bs", [8, 16])]


@pytest.mark.parametrize(
    "settings",
    [
        lambda secret: {"wandb": {"api_key": secret}},
        lambda secret: {"password": [secret]},
        lambda secret: {"credentials": {"user": secret}},
        lambda secret: {"store": f"https://me:{secret}@example.com"},
        lambda secret: {"extra": ["--api-key", secret]},
        lambda secret: {"x": f"hf_{secret}"},
        lambda secret: {"key": secret},
    ],
)
def test_secrets_are_masked(settings):
    found = repr(differences([settings("a1b2c3d4e5f6a7b8c9"), dict.fromkeys(settings(""), None)]))
    assert "***" in found
    assert "a1b2" not in found
