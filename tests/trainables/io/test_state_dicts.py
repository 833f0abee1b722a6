import copy

import numpy as np
import pytest
import tiny
import torch
from trials import differing, snapshot

import thawtune
from thawtune.spaces.errors import DamagedFileError
from thawtune.trainables.internals.torch_internals import ChannelsLastAdamW
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.io.tensor_files import read_tree, write_tree


def step(model, optimizer, seed):
    torch.manual_seed(seed)
    optimizer.zero_grad()
    model(torch.randn(4, 3, 16, 16)).square().mean().backward()
    optimizer.step()


def test_a_vector_round_trip_changes_only_the_selected_floats():
    state, patterns = tiny.Network(3).state_dict(), {"include": ["blocks.*", "fc"], "exclude": "*.bias"}
    vector = thawtune.state_dict_to_vector(state, **patterns)
    assert not differing(thawtune.vector_to_state_dict(vector, state, **patterns), state)
    assert differing(thawtune.vector_to_state_dict(vector + 1, state, **patterns), state) == {"fc.weight"} | {
        f"blocks.{block}.{name}"
        for block in (0, 1)
        for name in ("conv.weight", "bn.weight", "bn.running_mean", "bn.running_var")
    }
    with pytest.raises(thawtune.InputError, match="must have the shape"):
        thawtune.vector_to_state_dict(vector, state)
    with pytest.raises(thawtune.InputError, match="matches no key"):
        thawtune.state_dict_to_vector(state, exclude="nope")


def test_an_average_keeps_shared_tensors_and_integers_exactly():
    states = [
        {"shared": torch.tensor(0.1), "own": torch.tensor(x), "n": torch.tensor(int(x))}
        for x in (1.0, 2.0, 6.0)
    ]
    assert not differing(thawtune.average_state_dicts(states), states[0] | {"own": torch.tensor(3.0)})


def test_a_checkpoint_continues_bit_for_bit(tmp_path):
    models = [tiny.Network(3).to(memory_format=torch.channels_last) for _ in range(2)]
    optimizers = [
        ChannelsLastAdamW(model.parameters(), rate, fused=True)
        for model, rate in zip(models, (0.01, 1), strict=True)
    ]
    step(models[0], optimizers[0], 0)
    thawtune.save_checkpoint(tmp_path / "c", models[0], optimizers[0], {"epoch": 4})
    assert thawtune.load_checkpoint(tmp_path / "c", models[1], optimizers[1]) == {"epoch": 4}
    for model, optimizer in zip(models, optimizers, strict=True):
        step(model, optimizer, 1)
    assert not differing(*map(snapshot, models))


def test_our_adamw_takes_the_same_steps_as_torchs():
    model = tiny.Network(3).to(memory_format=torch.channels_last)
    twin = copy.deepcopy(model)
    pairs = (
        (model, ChannelsLastAdamW(model.parameters(), fused=True)),
        (twin, torch.optim.AdamW(twin.parameters(), fused=True)),
    )
    for seed in range(3):
        for network, optimizer in pairs:
            step(network, optimizer, seed)
    assert not differing(snapshot(model), snapshot(twin))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    folder, tied = Folder(tmp_path), torch.ones(3)
    write_tree(folder, "t", {1: (tied, tied), "array": np.arange(2), "none": None})

    def half(tensors, path, metadata):
        open(path, "w").close()
        raise OSError(28, "full")

    monkeypatch.setattr("safetensors.torch.save_file", half)
    with pytest.raises(thawtune.StorageError, match="No space left"):
        write_tree(folder, "t", {})
    tree = read_tree(folder, "t")
    assert (tree[1][1].tolist(), tree["array"].tolist(), list(folder.sizes())) == ([1, 1, 1], [0, 1], ["t"])


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-5], lambda content: content[:-1] + b"x", lambda _: b""]
)
def test_damage_is_noticed(tmp_path, damage):
    write_tree(Folder(tmp_path), "t", [torch.ones(9)])
    (tmp_path / "t").write_bytes(damage((tmp_path / "t").read_bytes()))
    with pytest.raises(DamagedFileError):
        read_tree(Folder(tmp_path), "t")
