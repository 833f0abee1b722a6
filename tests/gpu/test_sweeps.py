"""Whole commands on a real GPU, with Ray."""

import json

import pytest
import torch
from samples import settings, sweep_file

import thawtune
from thawtune import cli

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "resources",
    [{"gpus": None, "cpus": None}, {"gpus": 0.5}, {"gpus": 1, "workers": 2}],
    ids=["default", "shared", "nccl"],
)
def test_a_sweep_runs_on_gpus(images, tmp_path, resources):
    if torch.cuda.device_count() < resources.get("workers", 1):
        pytest.skip("needs two CUDA devices")
    space = {"head_epoch": [None, 1], "lr": [1e-3, 2e-3, 3e-3, 4e-3]}
    sweep = settings(
        images, space, resources=resources, precision="auto", model="test_resnet", weights="none"
    )
    results = thawtune.run(sweep, tmp_path)
    assert [trial.status for trial in results.trials] == ["completed"] * 8
    assert results.best_trial.best.precision in ("bf16", "fp16")
    assert results.epochs_recomputed == 0


def test_profile_runs_under_fp16(images, tmp_path, capsys):
    file = sweep_file(tmp_path, settings(images, resources={"gpus": 1}, precision="fp16"))
    assert cli.main(["profile", str(file), "--json"]) == 0
    assert "fp16 on cuda" in json.loads(capsys.readouterr().out)["setup"]
