import json
import os
import pty
import subprocess
import sys

import pytest
from samples import COMMAND, settings, sweep_file, write_folder

import thawtune
from thawtune.cli import main


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"space": {"head_epok": 1}}, "space.head_epok: unknown key. Did you mean 'head_epoch'?"),
        ({"space": {"always_trainable": "nope"}}, "space.always_trainable: 'nope' matches no layer"),
        ({"data": {"path": "missing"}}, "missing does not exist"),
        ({"data": {"path": "one"}}, "data.path: found one class only"),
        ({"model": "resnet1"}, "model: unknown model 'resnet1'. Did you mean"),
        ({"model": "resnet18.nope"}, "model: unknown model"),
        ({"model": "torchvision/resnet1"}, "torchvision has no model"),
        ({"model": "nowhere:build"}, "model: no module 'nowhere'"),
        ({"model": "tiny:nothing"}, "has no function 'nothing'"),
        ({"weights": "missing.pt"}, "weights: "),
        ({"resources": {"gpus": 99}}, "resources.gpus: a worker can use one GPU at most"),
        ({"resources": {"cpus": 9999}}, "resources.cpus: a trial asks for"),
        ({"precision": "fp16"}, "precision: fp16 needs a GPU"),
        (
            {"search": {"metric": "acuracy"}},
            "search.metric: unknown metric 'acuracy'. Did you mean 'val_accuracy'?",
        ),
    ],
)
def test_bad_input_exits_2_with_one_line_and_leaves_no_folder(images, tmp_path, capsys, changes, words):
    write_folder(tmp_path / "one", 3, classes=("only",))
    assert (
        main(["run", str(sweep_file(tmp_path, settings(images, **changes))), "--out", str(tmp_path / "run")])
        == 2
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and not (tmp_path / "run").exists()


@pytest.mark.parametrize("command", ["status", "best", "resume", "report", "stop", "errors"])
def test_a_folder_without_a_sweep_exits_2(tmp_path, capsys, command):
    assert main([command, str(tmp_path)]) == 2
    assert "is not a run folder" in capsys.readouterr().err and not os.listdir(tmp_path)


def test_plan_shows_data_layers_and_stages(images, tmp_path, capsys):
    file = str(sweep_file(tmp_path, settings(images, {"head_epoch": 2, "batch_multiplier": 4})))
    assert main(["plan", file, "--json", "--set", "space.unfreeze_layer_step=2"]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert (plan["classes"], plan["train_images"], plan["val_images"], plan["skipped"]) == (
        ["blue", "green", "red"],
        33,
        18,
        [],
    )
    assert (plan["layers"], list(plan["cached"])) == (
        ["stem", "blocks.0", "blocks.1", "neck", "fc"],
        plan["layers"][1:],
    )
    assert [(stage["trainable_layers"], stage["batch_size"]) for stage in plan["stages"]] == [
        (1, 8),
        (3, 8),
        (5, 32),
    ]
    assert main(["plan", file]) == 0
    assert "blocks.1 and 2 more" in capsys.readouterr().out


def test_an_error_in_the_users_module_shows_their_own_traceback(images, tmp_path):
    (tmp_path / "faulty.py").write_text("import a_module_that_is_missing\n")
    with pytest.raises(ModuleNotFoundError) as caught:
        main(["plan", str(sweep_file(tmp_path, settings(images, model="faulty:build", modules=".")))])
    assert caught.traceback[-1].path == tmp_path / "faulty.py"


@pytest.mark.thorough
def test_profile_finds_a_slow_transform(images, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("thawtune.search.diagnostics.throughput.SECONDS", 0.3)
    (tmp_path / "slow.py").write_text(
        "import time\nfrom tiny import network\n"
        "def transform(config):\n    return lambda image: time.sleep(0.05) or image\n"
    )
    values = settings(images, model="slow:network", transform="slow:transform", modules=".")
    assert main(["profile", str(sweep_file(tmp_path, values)), "--json"]) == 0
    profile = json.loads(capsys.readouterr().out)
    assert profile["bottleneck"] == "data" and 0 < profile["images_per_second"]["loader"] <= 20


@pytest.mark.slow
def test_a_sweep_on_a_terminal_from_a_folder_with_spaces_and_then_reading_it(tmp_path):
    home = tmp_path / "my project"
    write_folder(home / "my photos", 10)
    (home / "loud.py").write_text(
        "from pathlib import Path\nfrom tiny import network\nPath(__file__ + '.ran').touch()\n"
    )
    values = settings("my photos", {"lr": [0.01, 0.02]}, model="loud:network")
    support = values.pop("modules")
    sweep_file(home, values)
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, "run", "my project/sweep.yaml", "--out", "my run"],
        cwd=tmp_path,
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"PYTHONPATH": support, "TERM": "xterm"},
    )
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError, match="Input/output"):  # how a terminal ends
        while True:
            screen += os.read(ours, 4096)
    assert process.wait() == 0, screen
    text, best = screen.decode(), thawtune.load(tmp_path / "my run").best_trial
    assert "\x1b[2K" in text and " gone" in text and f"Best: trial {best.trial}" in text
    assert "thawtune export 'my run' --to model" in text
    assert not [word for word in ("INFO", "WARNING", "logging.cc", "Ray", "pid=", "Tune") if word in text]

    (home / "loud.py.ran").unlink()
    reading = "import sys; from thawtune.cli import main; assert not main(sys.argv[1:])"
    reading += " and 'torch' not in sys.modules"
    answers = [
        subprocess.run(
            [sys.executable, "-c", reading, *command, "my run"], cwd=tmp_path, capture_output=True, check=True
        ).stdout
        for command in (["best", "--json"], ["status", "--json"], ["status"], ["best"], ["report"])
    ]
    expected = {
        "trial": best.trial,
        "config": best.config,
        "metric": "val_accuracy",
        "value": best.best_value,
        "epoch": best.best_epoch,
    }
    assert expected.items() <= json.loads(answers[0]).items()
    assert [trial["status"] for trial in json.loads(answers[1])["trials"]] == ["completed"] * 2
    assert not (home / "loud.py.ran").exists()


def test_pack_writes_every_image_and_the_same_sweep_file_plans_from_it(images, tmp_path, capsys):
    file = str(sweep_file(tmp_path, settings(images, data={"train_fraction": 0.5})))
    assert main(["pack", file, "--to", str(tmp_path / "pack")]) == 0
    assert "Packed 33 train, 18 val images" in capsys.readouterr().out
    assert main(["plan", file, "--set", "data.path=pack", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["train_images"] == 18
