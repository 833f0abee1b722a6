"""These run wherever there is a GPU."""

import pytest
import torch
from samples import settings
from trials import Rig

import thawtune

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
GPU = {"gpus": 1}


@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
@pytest.mark.parametrize("augment", ["flip", "standard"])
def test_a_trial_trains_and_restores_on_the_gpu(images, tmp_path, precision, augment):
    space = {"head_epoch": 1, "batch_multiplier": 2}
    rig = Rig(images, tmp_path, space, resources=GPU, precision=precision, data={"augment": augment})
    whole = rig.train()
    assert all(tensor.is_cuda for tensor in whole[-1][1].values())
    assert whole[-1][0].train_loss < whole[0][0].train_loss
    restored = rig.train([report.checkpoint for report, _ in whole[:2]])
    torch.testing.assert_close(restored[-1][1], whole[-1][1], atol=2e-2, rtol=2e-2)


def test_cached_output_agrees_with_uncached(images, tmp_path):
    losses = [
        Rig(images, tmp_path, resources=GPU, cache=cache).train()[0][0].metrics["val_loss"]
        for cache in (True, False)
    ]
    assert losses[0] == pytest.approx(losses[1], abs=1e-2)


@pytest.mark.parametrize("resources", [{"gpus": 0.5}, {"gpus": 1, "workers": 2}], ids=["shared", "nccl"])
def test_a_sweep_runs_on_gpus(images, tmp_path, resources):
    if torch.cuda.device_count() < resources.get("workers", 1):
        pytest.skip("needs two CUDA devices")
    results = thawtune.run(
        settings(images, {"head_epoch": [None, 1]}, resources=resources, precision="auto"), tmp_path
    )
    assert [trial.status for trial in results.trials] == ["completed"] * 2
    assert results.best_trial.best.precision in ("bf16", "fp16")
