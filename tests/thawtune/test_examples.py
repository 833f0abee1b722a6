import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from samples import skip_unless_downloaded

import thawtune
from thawtune.spaces.sweep_file import parse_yaml, read_sweep

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = ["weights=none", "model=test_resnet", "epochs=3", "data.image_size=32", "search.trials=2"]


@pytest.mark.slow
@pytest.mark.parametrize(("script", "last_words"), [("own_trainer.py", "accuracy"), ("own_tuner.py", "Best")])
def test_a_script_runs(images, tmp_path, script, last_words):
    command = [sys.executable, EXAMPLES / script, images, "--model", "test_resnet", "--no-pretrained"]
    output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert last_words in output.splitlines()[-1]


@pytest.mark.matrix
@pytest.mark.parametrize("file", ["sweep.yaml", "own_code/sweep.yaml"])
def test_a_sweep_file_runs(images, tmp_path, inline, file):
    own = ["model=factories:model", "space.custom.backbone=test_resnet", "space.custom.pretrained=false"]
    changes = [
        *SMALL,
        f"data.path={images}",
        "space.head_epoch=1",
        "space.unfreeze_from_epoch=0",
        *own * ("/" in file),
    ]
    sweep, folder = read_sweep(EXAMPLES / file, changes)
    results = thawtune.run(sweep.model_copy(update={"modules": str(folder)}), tmp_path, quiet=True)
    assert len(results.top(9)) == 5


def test_the_cluster_launcher_file_fits_rays_schema():
    from ray.autoscaler._private.util import validate_config

    config = parse_yaml((EXAMPLES / "cluster/aws.yaml").read_bytes(), "aws.yaml")
    validate_config(config | {"cluster_synced_files": []})  # a default that `ray up` fills in
    for node in config["available_node_types"].values():  # Ray's defaults serve neither CUDA nor S3
        assert {"ImageId", "IamInstanceProfile"} <= node["node_config"].keys()


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--work", "grid"], ["--without-ray"]])
def test_the_gpu_benchmark_runs(tmp_path, options):
    if "--without-ray" in options:
        (tmp_path / "ray.py").write_text("raise ImportError")
    command = [sys.executable, EXAMPLES.parent / "benchmarks/gpu.py", "--rehearse", *options]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, text=True)
    lines = list(map(json.loads, output.splitlines()[1:]))
    assert len(lines) == (2 if "--work" in options else 6)
    assert lines[-2]["epochs_trained"] >= 3
    for ours, rival in zip(lines[::2], lines[1::2], strict=True):
        assert ours["contestant"] == "thawtune" != rival["contestant"] and ours["work"] == rival["work"]
        assert rival["speedup"] == pytest.approx(rival["seconds"] / ours["seconds"], abs=0.005)


@pytest.mark.slow
def test_the_gpu_tests_need_no_ray(tmp_path):
    (tmp_path / "ray.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "pytest", "tests/gpu", "--ignore", "tests/gpu/test_sweeps.py"]
    subprocess.run(command, cwd=EXAMPLES.parent, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)


@pytest.mark.slow
def test_the_notebook_goes_from_a_folder_to_an_onnx_file(tmp_path):
    import nbclient
    import nbformat

    skip_unless_downloaded("timm/resnet18.a1_in1k", "facebook/dinov2-small")
    notebook = nbformat.read(EXAMPLES / "folder_to_onnx.ipynb", 4)
    check = "assert label == prediction['label'] and abs(probability - prediction['probability']) < 1e-4"
    notebook.cells.append(nbformat.v4.new_code_cell(f"{check}\nassert scores['accuracy'] > 0.8"))
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    assert len(list(tmp_path.rglob("model.onnx"))) == 1
