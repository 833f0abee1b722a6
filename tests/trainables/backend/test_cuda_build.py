from unittest import mock

import pytest
import torch
from samples import settings

import thawtune
from thawtune.trainables.backend.cuda_build import incompatibility

CUDA_12 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.mark.parametrize(
    ("capability", "build", "fix"),
    [
        pytest.param((8, 9), CUDA_12, None, id="Ada runs Ampere's code"),
        pytest.param((12, 0), CUDA_12, "TORCH=current", id="Blackwell"),
        pytest.param((10, 3), CUDA_13, None, id="Blackwell on CUDA 13"),
        pytest.param((13, 0), CUDA_13, None, id="PTX reaches later cards"),
        pytest.param((10, 0), ["sm_90a", "compute_90a"], "TORCH=current", id="unless it is for one GPU"),
        pytest.param((7, 0), CUDA_13, "TORCH=pinned", id="Volta on CUDA 13"),
        pytest.param((9, 4), ["gfx90a", "gfx942"], None, id="AMD"),
    ],
)
def test_which_gpus_a_build_can_drive(capability, build, fix):
    problem = incompatibility("card", capability, build)
    assert problem is None if fix is None else fix in problem


def test_an_unusable_gpu_is_refused_before_anything_is_written(images, tmp_path, monkeypatch):
    monkeypatch.setattr("thawtune.search.launch.this_machine", lambda: {"CPU": 8, "GPU": 1})
    facts = {
        "is_available": lambda: True,
        "get_device_name": lambda: "NVIDIA B200",
        "get_device_capability": lambda: (10, 0),
        "get_arch_list": lambda: CUDA_12,
    }
    words = r"the NVIDIA B200: .* 5\.0 to 9\.0, and the GPU has 10\.0\. .*make install TORCH=current"
    with mock.patch.multiple(torch.cuda, **facts), pytest.raises(thawtune.InputError, match=words):
        thawtune.run(settings(images, resources={"gpus": None}), tmp_path / "run")
    assert not (tmp_path / "run").exists()
