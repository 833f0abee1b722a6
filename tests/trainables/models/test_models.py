import pytest
import safetensors.torch
import tiny
import torch
from torch import nn

from thawtune import InputError, Sweep
from thawtune.spaces.config import TunedConfig
from thawtune.trainables.models.initial_weights import inspect_model


def examined(name="own:model", factory=None, size=32, **keys):
    sweep = Sweep(**{"data": {"path": ".", "image_size": size}, "weights": "none"} | keys)
    return inspect_model(sweep, TunedConfig(model=name), factory, 3)


@pytest.mark.parametrize("name", ["resnet18", "torchvision/resnet18"])
def test_resnet18_has_10_blocks_and_41_layers(name):
    info, _ = examined(name)
    assert info.layers.blocks == ("stem", *(f"layer{i}.{j}" for i in (1, 2, 3, 4) for j in (0, 1)), "fc")
    assert len(info.layers.layers) == 41


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "blocks"),
    [
        ("test_vit", 8),
        ("test_convnext", 14),
        ("test_efficientnet", 8),
        ("torchvision/efficientnet_b0", 19),
        ("torchvision/convnext_tiny", 23),
        ("torchvision/vit_b_32", 14),
    ],
)
def test_every_parameter_has_one_layer_and_every_block_a_cut(name, blocks):
    info, model = examined(name)
    owned = [parameter for layer in info.layers.layers for parameter in layer.parameters]
    assert sorted(owned) == sorted(dict(model.named_parameters()))
    assert len(info.layers.blocks) == blocks, info.layers.blocks
    assert tuple(cut.block for cut in info.cuts) == info.layers.blocks[1:]
    bare = [
        layer.block
        for layer in info.layers.layers
        for p in layer.parameters
        if "pos_embed" in p or "_token" in p
    ]
    assert set(bare) <= {"stem"}


def test_a_path_around_a_block_is_no_cut_even_while_it_carries_zeros():
    class Skipping(tiny.Network):
        def forward(self, x):
            early = self.stem(x)
            return self.fc(self.neck(self.blocks(early) + 0 * early).flatten(1))

    info, _ = examined(factory=lambda config, classes: Skipping(classes))
    assert [cut.block for cut in info.cuts] == ["neck", "fc"]


def test_a_backbone_inside_a_users_module_is_divided_too():
    class Wrapper(nn.Module):
        def __init__(self, classes):
            super().__init__()
            self.backbone, self.out = tiny.Network(8), nn.Linear(8, classes)

        def forward(self, x):
            return self.out(self.backbone(x))

    info, _ = examined(factory=lambda config, classes: Wrapper(classes))
    assert info.layers.blocks == (
        "stem",
        *(f"backbone.{n}" for n in ("blocks.0", "blocks.1", "neck", "fc")),
        "out",
    )


def test_the_user_may_list_the_layers_in_the_order_they_unfreeze():
    info, _ = examined(factory=tiny.network, layers=["fc", "stem", "blocks"])
    assert info.layers.blocks == ("rest", "blocks", "stem", "fc")
    with pytest.raises(InputError, match="Did you mean 'neck'"):
        examined(factory=tiny.network, layers=["nek"])


def test_a_weights_file_loads_all_but_the_classifier(tmp_path):
    trained = tiny.Network(1000).state_dict()
    torch.save(
        {"state_dict": {f"module.{name}": tensor for name, tensor in trained.items()}}, tmp_path / "w.pt"
    )
    _, model = examined(factory=tiny.network, weights=str(tmp_path / "w.pt"))
    assert torch.equal(model.blocks[1].conv.weight, trained["blocks.1.conv.weight"])
    assert model.fc.out_features == 3
    safetensors.torch.save_file(tiny.Network(3, width=8).state_dict(), tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="does not fit the model"):
        examined(factory=tiny.network, weights=str(tmp_path / "other.safetensors"))


def test_a_regnets_stages_open_into_their_blocks():
    assert len(examined("regnety_016", cache=False)[0].layers.blocks) == 27 + 2


def test_both_classifiers_of_a_distilled_model_are_its_last_block():
    layers = examined("deit_tiny_distilled_patch16_224", cache=False)[0].layers
    assert layers.units("block")[layers.blocks[-1]] == ("head", "head_dist")


def test_a_classifiers_size_is_that_for_the_sweeps_classes():
    assert examined("torchvision/mobilenet_v3_small", cache=False)[0].layers.layers[-1].size == 1025 * 3
