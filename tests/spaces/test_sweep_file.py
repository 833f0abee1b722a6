import subprocess
import sys

import pytest

from thawtune import InputError, Sweep
from thawtune.spaces.sweep_file import read_sweep

CLEAN = """data: {path: my photos, augment: none}
space:
  lr: {min: 0.0001, max: 0.01, log: true}
  head_epoch: [null, 3]
search: {time_budget: 5400, pruner: none}
"""
TYPED = """﻿# typed by hand\r
Data:\r
    Path: "./my photos/"\r
    augment: None\r
\r
SPACE:\r
  LR: {Min: 1e-4, max: 1E-2, log: yes}\r
  head-epoch: [None, "3"]\r
search: {time budget: 1h 30min, pruner: ~}\r
"""


def read(folder, text, *overrides):
    (folder / "sweep.yaml").write_text(text)
    return read_sweep(folder / "sweep.yaml", overrides)[0]


def test_a_file_as_typed_reads_like_a_clean_one(tmp_path):
    sweep = read(tmp_path, CLEAN)
    assert read(tmp_path, TYPED) == sweep
    assert sweep.data.path == str(tmp_path / "my photos")
    assert Sweep(**sweep.plain()) == sweep


def test_set_changes_one_key_and_keeps_the_default_space(tmp_path):
    sweep = read(tmp_path, "data: x", "space.lr=1e-2", "epochs=30", "Search.Trials=8", "data.image_size=64")
    assert (sweep.search.trials, sweep.data.image_size, sweep.space.extremes("lr")) == (8, 64, [0.01])
    assert sweep.search.algorithm == "portfolio" and list(sweep.space.domains) == ["lr"]
    for other in ("search.algorithm=random", "search.rungs=[2]", "space.probe=[true, false]"):
        sweep = read(tmp_path, "data: x", "space.lr=1e-2", "epochs=30", other)
        assert 20 in sweep.space.extremes("head_epoch") and sweep.search.algorithm != "portfolio"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: x\nepochs: 3\nepochs: 4", "line 3: duplicate key 'epochs'"),
        ("data: x\nepochs: 3\nEpochs: 4", "epochs: this key is given twice"),
        ("data: x\nserch: {}", "Did you mean 'search'"),
        ("data: x\nlr: 0.1", "as space.lr"),
        ("data: {path: x, augment: flips}", "data.augment: must be 'none', 'flip', 'standard', 'strong', "),
        ("data: {path: 2024}", "data.path: reads as a number"),
        ("epochs: 3", "data: this key is required"),
        ("data: x\nepochs: 3\nspace: {head_epoch: [1, 3]}", "space.head_epoch: 3 is past the end"),
        ("data: x\nsearch: {algorithm: grid}", "a grid cannot list a range"),
        ("data: x\nsearch: {time_budget: 1:30}", "search.time_budget: must be a time"),
        ("data: x\nsearch: {rungs: [4, 2]}", "search.rungs"),
        ("data: x\nbudgets: {checkpoints: 4}", "needs a unit"),
        ("data:\n\tpath: x", "line 2: not valid YAML"),
        ("data: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("", "a sweep file holds"),
        pytest.param("a: " + "[" * 5000, "may nest 12 levels", id="deep"),
        pytest.param("a: &a [1]\nb: [" + "*a," * 50 + "]", "20 aliases", id="aliases"),
        pytest.param("#" * 300_000, "may have 256,000 bytes", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("thawtune.spaces.sweep_file, thawtune.commands", "torch ray composer optuna pandas"),
        (
            "thawtune.search.driver, thawtune.search.tune.tuner, thawtune.trainables.inference.image_model",
            "composer",
        ),
    ],
)
def test_heavy_libraries_stay_out(module, absent):
    code = f"import sys, {module}; print(*set({absent.split()}) & set(sys.modules), end='')"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b""


STARTING = {
    "data": ".",
    "space": {
        "lr": {"min": 1e-3, "max": 1e-2},
        "custom": {"Width": {"min": 2, "max": 9}, "on": [True, False]},
    },
}


def test_a_config_to_start_with_is_read_as_the_space_is():
    typed = {"LR": "5e-3", "head-epoch": "None", "Optimizer": "AdamW", "Width": 4.0, "custom": {"on": True}}
    plain = Sweep(**STARTING, search={"start_with": typed}).plain()
    expected = [{"lr": 0.005, "head_epoch": None, "optimizer": "adamw", "Width": 4, "on": True}]
    assert repr(plain["search"]["start_with"]) == repr(expected)
    assert Sweep(**plain).plain() == plain


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lr": 0.5}, r"\[0\]\.lr: 0\.5 is outside the space: \{'min': 0\.001"),
        ({"batch_size": 64}, "batch_size: 64 is outside the space: 32"),
        ({"model": "resnet50"}, "model: 'resnet50' is outside the space"),
        ({"Width": 4.5}, "Width: 4.5 is outside"),
        ({"on": 1}, "on: 1 is outside"),
        ({"lr": [0.001, 0.002]}, "lr: must be a valid number"),
        ({"lr:0.005": None}, "Put a space after the colon"),
        ({"lrr": 0.005}, "lrr: unknown key. Did you mean 'lr'"),
        ({"on": True, "custom": {"on": False}}, "on: this key is given twice"),
        (0.005, "must list up to 1000 configs"),
        ([{"lr": 0.005}] * 1001, "must list up to 1000 configs"),
    ],
)
def test_a_config_to_start_with_must_lie_in_the_space(given, message):
    with pytest.raises(InputError, match=rf"search\.start_with.*{message}"):
        Sweep(**STARTING, search={"start_with": given})


@pytest.mark.filterwarnings("error")
def test_a_list_of_excluded_images_is_written_without_a_warning():
    sweep = Sweep(data={"path": "photos", "exclude": ["b.png", "a.png"]})
    assert sweep.data.plain()["exclude"] == ["a.png", "b.png"]
