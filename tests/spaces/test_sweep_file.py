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
    assert 20 in sweep.space.extremes("head_epoch")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: x\nepochs: 3\nepochs: 4", "line 3: duplicate key 'epochs'"),
        ("data: x\nepochs: 3\nEpochs: 4", "epochs: this key is given twice"),
        ("data: x\nserch: {}", "Did you mean 'search'"),
        ("data: x\nlr: 0.1", "as space.lr"),
        ("data: {path: x, augment: flips}", "data.augment: must be 'none', 'flip' or 'standard'"),
        ("data: {path: 2024}", "data.path: reads as a number"),
        ("epochs: 3", "data: this key is required"),
        ("data: x\nepochs: 3\nspace: {head_epoch: [1, 3]}", "space.head_epoch: 3 is past the end"),
        ("data: x\nsearch: {algorithm: grid}", "a grid cannot walk"),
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
            "thawtune.search.driver, thawtune.search.tune.tuning, thawtune.trainables.inference.image_model",
            "composer",
        ),
    ],
)
def test_heavy_libraries_stay_out(module, absent):
    code = f"import sys, {module}; print(*set({absent.split()}) & set(sys.modules), end='')"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b""
