"""Each private name of PyTorch and torchmetrics still does what thawtune relies on."""

import copy
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.autograd import forward_ad
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassPrecision, MulticlassRecall

from thawtune.trainables.internals import torch_internals


@pytest.mark.parametrize("kind", [nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm])
def test_every_batch_norm_has_one_base(kind):
    assert issubclass(kind, torch_internals.BatchNorm)
    assert not issubclass(nn.InstanceNorm2d, torch_internals.BatchNorm)


def test_the_cpus_features_are_those_that_linux_lists():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert torch_internals.cpu_has_avx512_bf16() == ("avx512_bf16" in flags)
    assert torch_internals.cpu_has_amx() == ("amx_tile" in flags)
    has_fp16_instructions = bool(flags & {"avx512_fp16", "avx_ne_convert", "fphp"})
    assert has_fp16_instructions or not torch_internals.cpu_has_fp16()


def test_functional_transforms_are_noticed():
    seen = []

    def note(x):
        seen.append(torch_internals.is_in_functional_transform())
        return x

    note(torch.ones(2))
    torch.func.vmap(note)(torch.ones(2))
    with forward_ad.dual_level():
        note(torch.ones(2))
    assert seen == [False, True, True]


def test_both_kinds_of_forward_hook_are_counted():
    module = nn.Identity()
    assert torch_internals.forward_hook_count(module) == 0
    module.register_forward_hook(lambda *_: None)
    module.register_forward_pre_hook(lambda *_: None)
    assert torch_internals.forward_hook_count(module) == 2


def test_a_ddp_wrapper_can_stop_averaging_gradients(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    reductions = []

    def note(state, bucket):
        reductions.append(bucket.index())
        done = torch.futures.Future()
        done.set_result(bucket.buffer())
        return done

    distributed.init_process_group("gloo", f"file://{tmp_path}/ranks", rank=0, world_size=1)
    try:
        ddp = nn.parallel.DistributedDataParallel(nn.Linear(2, 1))
        ddp.register_comm_hook(None, note)
        ddp(torch.ones(1, 2)).backward()
        output = ddp(torch.ones(1, 2))
        torch_internals.remove_gradient_hooks(ddp)
        output.backward()
    finally:
        distributed.destroy_process_group()
    assert reductions == [0]


def test_a_collection_finds_its_compute_groups_again():
    collection = MetricCollection([MulticlassPrecision(3), MulticlassRecall(3)])
    collection.update(torch.tensor([0, 1]), torch.tensor([0, 2]))
    collection["MulticlassPrecision"] = MulticlassPrecision(5)
    collection["MulticlassRecall"] = MulticlassRecall(5)
    torch_internals.reset_compute_groups(collection)
    collection.update(torch.tensor([4]), torch.tensor([4]))
    assert [metric.update_count for metric in collection.values(copy_state=False)] == [1, 1]


def test_channels_last_adamw_takes_the_same_steps_as_adamw():
    torch.manual_seed(0)
    ours = nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last)
    theirs = copy.deepcopy(ours)
    images = torch.randn(2, 4, 5, 5)
    for model, kind in ((ours, torch_internals.ChannelsLastAdamW), (theirs, torch.optim.AdamW)):
        optimizer = kind(model.parameters(), lr=0.1, fused=True)
        for _ in range(2):
            optimizer.zero_grad()
            model(images).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours.weight, theirs.weight)
    assert "_init_group" in vars(torch.optim.Adam), "the override is no longer called"


def test_tensors_are_moved_towards_others_in_place():
    tensors = [torch.zeros(2), torch.ones(3)]
    torch_internals.move_towards(tensors, [torch.full((2,), 4.0), torch.full((3,), 5.0)], 0.25)
    assert [tensor.tolist() for tensor in tensors] == [[1, 1], [2, 2, 2]]
