import threading

import pytest
import timm
import torch
from torch.nn import functional

from thawtune.trainables.inner_layers.layer_reader import read_layers
from thawtune.trainables.inner_layers.taps import Tap, empty_layers, find_taps, tap_features, unread_layers
from thawtune.trainables.models.forward_trace import example_images, trace
from thawtune.trainables.models.layer_discovery import discover_layers

IMAGES = example_images(2, 64)


def examined(name, **options):
    network = timm.create_model(name, num_classes=3, **options).eval().requires_grad_(False)
    layers = discover_layers(network, trace(network, lambda: network(IMAGES)))
    return network, find_taps(network, layers, IMAGES[:1])


def output_of(network, module):
    outputs = []
    with network.get_submodule(module).register_forward_hook(
        lambda m, i, output: outputs.append(output.clone())
    ):
        network(IMAGES)
    return outputs[0]


@pytest.mark.parametrize(
    ("name", "options", "as_map"),
    [
        ("resnet18", {}, lambda output: output),
        ("test_vit", {"img_size": 64}, lambda output: output[:, 1:].mT.unflatten(2, (4, 4))),
        (
            "swin_tiny_patch4_window7_224",
            {"img_size": 64, "depths": (2, 2), "num_heads": (3, 3), "window_size": 4},
            lambda output: output.permute(0, 3, 1, 2),
        ),
    ],
    ids=["channels first", "tokens", "channels last"],
)
def test_a_grid_is_the_pooled_map_in_every_layout(name, options, as_map):
    network, taps = examined(name, **options)
    tap = next(tap for tap in taps if tap.pooling == "grid")
    expected = functional.adaptive_avg_pool2d(as_map(output_of(network, tap.module)), tap.grid)
    (found,) = tap_features(network, IMAGES, [tap])
    assert found.shape == (2, tap.size)
    assert torch.allclose(found, expected.permute(0, 2, 3, 1).flatten(1), atol=1e-5)


def test_a_transformer_offers_its_class_token_and_last_of_all_its_classifiers_input():
    network, taps = examined("test_vit", img_size=64)
    token = next(tap for tap in taps if tap.pooling == "token")
    found, last = tap_features(network, IMAGES, [token, taps[-1]])
    assert torch.allclose(found, output_of(network, token.module)[:, 0])
    assert torch.allclose(network.head(last), network(IMAGES), atol=1e-6)


def test_the_layers_after_the_last_tap_are_not_needed_and_the_network_alone_then_fails():
    network, taps = examined("resnet18")
    early = [tap for tap in taps if tap.module == "layer3.0"]
    before = tap_features(network, IMAGES, early)
    unread = unread_layers(network, early, IMAGES[:1])
    assert {name.partition(".")[0] for name in unread} == {"layer3", "layer4", "fc"}
    assert "layer3.1.conv1" in unread and not any(name.startswith("layer3.0") for name in unread)
    empty_layers(network, unread)
    assert all(map(torch.equal, tap_features(network, IMAGES, early), before))
    with pytest.raises(RuntimeError):
        network(IMAGES)


def test_a_pass_in_another_thread_is_neither_read_nor_ended():
    network = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Tanh())
    tap = Tap(module="0", positions=1, channels=2).model_dump()
    others = []

    def forward():
        thread = threading.Thread(target=lambda: others.append(network(torch.zeros(1, 2))))
        thread.start()
        thread.join()
        network(torch.ones(1, 2))

    assert read_layers(network, forward, [tap])[0].tolist() == [[[1, 1]]] and len(others) == 1
