"""A command's own Ray starts its workers early, and Tune has to make its actors of those."""

import subprocess
import sys

import pytest
from samples import finished, settings, sweep_file, thawtune_process

pytestmark = pytest.mark.slow
CALLBACKS = """
import pathlib, psutil
def note(config):
    if "ray::" in psutil.Process().name():
        pathlib.Path(config.marks).write_text(str(psutil.Process().create_time()))
    return []
"""


def test_the_first_worker_is_there_before_the_driver_has_examined_the_model(images, tmp_path):
    (tmp_path / "own.py").write_text(CALLBACKS)
    own = {"model": "test_resnet", "weights": "none", "callbacks": "own:note", "modules": str(tmp_path)}
    values = settings(images, {"custom": {"marks": str(tmp_path / "born")}}, epochs=1, **own)
    finished(thawtune_process("run", sweep_file(tmp_path, values), "--out", tmp_path / "run"))
    assert float((tmp_path / "born").read_text()) < (tmp_path / "run/sweep.json").stat().st_mtime


def test_a_worker_without_factories_is_spared_libraries_that_it_can_still_import():
    script = """
import sys
from thawtune.trainables.runtime.loading import load_composer
load_composer(is_whole=False)
assert not {"transformers", "scipy.signal"} & sys.modules.keys()
from transformers import ViTModel
"""
    subprocess.run([sys.executable, "-c", script], check=True)
