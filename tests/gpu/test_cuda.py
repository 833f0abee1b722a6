"""What only a real GPU can show. None of it needs Ray."""

import subprocess
import sys

import pytest
import torch
from trials import named_rig

from thawtune.trainables.algorithms.no_op import no_op
from thawtune.trainables.data.loaders.rand_augment import OPERATIONS, distorted
from thawtune.trainables.runtime.worker import failure_of

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("precision", ["fp32", "tf32", "auto", "fp16"])
@pytest.mark.parametrize("augment", ["flip", "standard"])
def test_a_trial_trains_and_restores_on_the_gpu(images, tmp_path, precision, augment):
    space = {"head_epoch": 1, "batch_multiplier": 2}
    rig = named_rig(images, tmp_path, space, precision=precision, data={"augment": augment})
    whole = rig.train()
    assert all(tensor.is_cuda for tensor in whole[-1][1].values())
    assert whole[-1][0].train_loss < whole[0][0].train_loss
    assert whole[-1][0].precision in (("bf16", "fp16") if precision == "auto" else (precision,))
    assert torch.backends.cuda.matmul.allow_tf32 == torch.backends.cudnn.allow_tf32 == (precision == "tf32")
    restored = rig.train([report.checkpoint for report, _ in whole[:2]])
    torch.testing.assert_close(restored[-1][1], whole[-1][1], atol=2e-2, rtol=2e-2)


def test_cached_output_agrees_with_uncached(images, tmp_path):
    losses = [
        named_rig(images, tmp_path, cache=cache).train()[0][0].metrics["val_loss"] for cache in (True, False)
    ]
    assert losses[0] == pytest.approx(losses[1], abs=1e-2)


def test_the_no_op_model_trains_under_fp16(images, tmp_path):
    worker = named_rig(images, tmp_path, precision="fp16").begin()
    worker.context.factories["algorithms"] = no_op
    assert worker.step().train_loss == pytest.approx(1.0986, abs=1e-3)  # ln 3


def test_too_large_a_tensor_is_a_want_of_memory():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(10**13, device="cuda")
    assert failure_of(raised.value).kind == "memory"


def test_an_fp32_model_predicts_without_tf32(images, tmp_path):
    from thawtune.search.analysis.results import model_card
    from thawtune.trainables.inference.image_model import ImageModel

    rig = named_rig(images, tmp_path, precision="fp32", data={"image_size": 64})
    card = model_card(rig.prepared.record(str(tmp_path)), rig.config, "fp32", False, None)
    model = ImageModel(card, {name: tensor.cpu() for name, tensor in rig.train()[-1][1].items()})
    on_cpu = model.embed(images)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        assert model.to("cuda").embed(images) == pytest.approx(on_cpu, abs=2e-5)
        assert torch.backends.cudnn.allow_tf32


def test_a_gpu_distorts_images_as_the_cpu_does():
    choices = [(name, sign) for name in OPERATIONS for sign in (1, -1)]
    images = torch.randint(256, (len(choices), 3, 64, 64), dtype=torch.uint8)
    on_gpu = distorted(images.cuda(), choices).cpu()
    assert (on_gpu.int() - distorted(images, choices)).abs().max() <= 1


PREPARE_A_FIT = """
import sys, torch
from thawtune import api
from thawtune.trainables.backend.compute import Compute
from thawtune.search.strategies.fit.preparation import prepare_fit
sweep, code_folder = api.resolve_fit(sys.argv[1], {"model": "test_resnet", "weights": "none"}, {})
prepare_fit(sweep, code_folder, Compute("cuda", 1, 1))
sys.exit(torch._C._cuda_hasPrimaryContext(0))
"""


def test_the_driver_of_a_fit_opens_no_cuda_context(images):
    assert subprocess.run([sys.executable, "-c", PREPARE_A_FIT, images], check=False).returncode == 0
