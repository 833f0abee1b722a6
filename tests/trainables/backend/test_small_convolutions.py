import pytest
import torch
from samples import settings
from torch import nn
from torch.autograd import forward_ad
from torch.profiler import profile

import thawtune
from thawtune.trainables.backend import small_convolutions
from thawtune.trainables.backend.numerics import Numerics, autocast


@pytest.fixture(autouse=True)
def _as_on_intel(monkeypatch):
    monkeypatch.setattr(small_convolutions, "is_amd_with_avx512", lambda: False)


@pytest.mark.parametrize(
    ("numerics", "is_amd", "kernel", "side", "is_ours"),
    [
        (Numerics("cpu", "bf16", 1), True, 1, 7, True),
        (Numerics("cpu", "bf16", 1), True, 3, 7, False),
        (Numerics("cpu", "fp32", 1), False, 1, 7, False),
        (Numerics("cpu", "fp32", 1), False, 3, 4, True),
        (Numerics("cpu", "fp32", 1), True, 3, 4, False),
        (Numerics("cpu", "fp32", 1), True, 3, 2, True),
        (Numerics("cpu", "fp32", 1), True, 1, 2, False),
        (Numerics("cpu", "bf16", 1, own_convolutions=False), True, 3, 2, False),
    ],
)
def test_they_are_used_only_where_they_win(monkeypatch, numerics, is_amd, kernel, side, is_ours):
    monkeypatch.setattr(small_convolutions, "is_amd_with_avx512", lambda: is_amd)
    with numerics.autocast():
        output = nn.Conv2d(128, 8, kernel, padding=kernel // 2)(torch.randn(2, 128, side, side))
    assert ("Convolution" not in output.grad_fn.name()) == is_ours


@pytest.mark.parametrize(("side", "stride"), [(7, 1), (14, 2)])
def test_on_amd_a_large_kernel_that_trains_takes_them_on_seven_pixels(monkeypatch, side, stride):
    monkeypatch.setattr(small_convolutions, "is_amd_with_avx512", lambda: True)
    conv, images = nn.Conv2d(512, 8, 3, stride, 1), torch.randn(2, 512, side, side, requires_grad=True)
    with autocast("cpu", "bf16"):
        ours, frozen = conv(images), conv.requires_grad_(False)(images)
    assert ["Convolution" in output.grad_fn.name() for output in (ours, frozen)] == [False, True]
    assert (ours - conv(images)).norm() <= 1e-2 * ours.norm()


def test_a_sweeps_switch_reaches_its_trials_their_keys_and_its_model(images, tmp_path, inline):
    on, off = (
        thawtune.run(settings(images, model="test_resnet", weights="none", epochs=1, **own), tmp_path / name)
        for name, own in (("on", {}), ("off", {"own_convolutions": False}))
    )
    assert on.best_trial.best.key != off.best_trial.best.key
    assert [results.best_model().card.own_convolutions for results in (on, off)] == [True, False]


@pytest.mark.parametrize("in_trial", [True, False])
@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 1e-2), ("fp32", 1e-5)])
@pytest.mark.parametrize(
    ("size", "kernel", "stride", "padding"),
    [
        pytest.param((2, 2), 3, 1, 1, id="every tap meets a pixel"),
        pytest.param((1, 1), 3, 1, 1, id="only the centre tap does"),
        pytest.param((4, 3), 3, 1, 1, id="a map that keeps its size"),
        pytest.param((3, 4), (5, 3), 1, (2, 1), id="and has an oblong kernel"),
        pytest.param((2, 2), 5, 1, 2, id="or one whose rim meets nothing"),
        pytest.param((4, 4), 3, 1, 0, id="a map that shrinks"),
        pytest.param((2, 1), 3, 2, 1, id="two taps do"),
        pytest.param((1, 1), 1, 2, 1, id="none does"),
        pytest.param((7, 5), 3, 2, 1, id="strided"),
        pytest.param((3, 4), (1, 3), (2, 1), (0, 1), id="oblong kernel"),
        pytest.param((4, 3), 1, 1, 0, id="pointwise"),
        pytest.param((8, 7), 1, 2, 0, id="pointwise and strided"),
    ],
)
def test_small_convolutions_agree_with_torchs(size, kernel, stride, padding, precision, tolerance, in_trial):
    torch.manual_seed(0)
    conv, images = nn.Conv2d(128, 16, kernel, stride, padding), torch.randn(3, 128, *size, requires_grad=True)
    exact = conv(images)
    with autocast("cpu", precision, in_trial):
        ours = conv(images)
    assert "Convolution" not in ours.grad_fn.name()
    slope = torch.randn_like(exact)
    inputs = (images, conv.weight, conv.bias)
    gradients = [torch.autograd.grad(output, inputs, slope.to(output.dtype)) for output in (ours, exact)]
    for got, wanted in ((ours, exact), *zip(*gradients, strict=True)):
        assert (got - wanted).norm() <= tolerance * wanted.norm()


@pytest.mark.parametrize(("side", "pairs"), [(2, 16), (4, 100)])
def test_a_trial_multiplies_no_padding(side, pairs):
    conv, images = nn.Conv2d(128, 8, 3, padding=1), torch.randn(5, 128, side, side)
    with profile(record_shapes=True) as seen, Numerics("cpu", "fp32", 1).autocast():
        conv(images)
    rows = [event.input_shapes[0][0] for event in seen.events() if event.name == "aten::addmm_"]
    assert sum(rows) == 5 * pairs


@pytest.mark.parametrize("wanted", ["images", "weight"])
def test_a_trial_gives_the_one_gradient_that_is_wanted(wanted):
    torch.manual_seed(0)
    inputs = {"images": torch.randn(3, 128, 2, 2), "weight": torch.randn(4, 128, 3, 3)}
    inputs[wanted].requires_grad_()

    def gradient():
        output = nn.functional.conv2d(*inputs.values(), None, (1, 1), (1, 1), (1, 1), 1)
        return torch.autograd.grad(output.square().sum(), inputs[wanted])[0]

    exact = gradient()
    assert (autocast("cpu", "fp32", in_trial=True)(gradient)() - exact).norm() <= 1e-5 * exact.norm()


def _gradient_of_a_gradient(run, conv, images):
    (first,) = torch.autograd.grad(run(images).square().sum(), images, create_graph=True)
    return torch.autograd.grad(first.square().sum(), conv.weight)[0]


def _gradient_of_each_image(run, conv, images):
    return torch.vmap(torch.func.grad(lambda image: run(image[None]).square().sum()))(images)


def _jacobian(run, conv, images):
    return torch.func.jacrev(run)(images)


def _forward_derivative(run, conv, images):
    return torch.func.jvp(run, (images,), (images.cos(),))[1]


def _dual_number(run, conv, images):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(run(forward_ad.make_dual(images, images.cos()))).tangent


@pytest.mark.parametrize("in_trial", [True, False])
@pytest.mark.parametrize(
    "derive", [_gradient_of_a_gradient, _gradient_of_each_image, _jacobian, _forward_derivative, _dual_number]
)
def test_small_convolutions_can_be_differentiated_like_torchs(derive, in_trial):
    torch.manual_seed(0)
    conv, images = nn.Conv2d(128, 2, 3, padding=1), torch.randn(3, 128, 2, 2, requires_grad=True)
    ours, exact = derive(autocast("cpu", "fp32", in_trial)(conv), conv, images), derive(conv, conv, images)
    assert (ours - exact).norm() <= 1e-5 * exact.norm()


def test_a_traced_or_exported_graph_keeps_plain_convolutions():
    class Small(nn.Conv2d):
        def forward(self, images):
            with autocast("cpu", "fp32"):
                return super().forward(images)

    model, example = Small(128, 4, 3, padding=1), (torch.randn(2, 128, 2, 2),)
    for graph in (
        torch.jit._get_trace_graph(model, example)[0],  # as the ONNX export does
        torch.export.export(model, example, strict=False).graph,
    ):
        assert "conv" in str(graph) and "linear" not in str(graph)
