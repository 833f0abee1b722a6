import pytest
import torch
from torch.nn import functional

from thawtune.trainables.inner_layers.kernel_head import rbf
from thawtune.trainables.inner_layers.stored_head import HeadSpec, StoredKernelHead
from thawtune.trainables.methods.probe.solver import kernels
from thawtune.trainables.methods.probe.solver.ridge import ExactRidge, Rows


def clustered(count, seed):
    """Return joined features around ten points, and the number of each one's point."""
    points = torch.randn(10, 300, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(count) % 10
    noise = torch.randn(count, 300, generator=torch.Generator().manual_seed(seed))
    return functional.normalize(points[labels] - points.mean(0) + 1.5 * noise), labels


def head_of(kernel, tensors):
    return StoredKernelHead(HeadSpec(kernel=kernel, taps=(), penalty=0.1), tensors)


def test_the_weights_of_a_quadratic_head_give_what_its_kernel_does():
    (landmarks, _), (new, _) = clustered(100, 1), clustered(20, 2)
    kernel, coefficients = kernels.QuadraticKernel.of(landmarks, 30), torch.randn(100, 4)
    tensors = kernel.tensors(landmarks, coefficients)
    outputs = head_of("quadratic", tensors).module().logits_of_joined(new)
    assert torch.allclose(outputs, kernel.between(new, landmarks) @ coefficients, atol=1e-4)
    assert sum(tensor.numel() for tensor in tensors.values()) == kernels.head_parameters(300, 4, 30)


def test_an_rbf_head_answers_as_before_without_its_images():
    (landmarks, labels), (new, _) = clustered(200, 1), clustered(200, 2)
    rows = Rows(functional.one_hot(labels).float(), torch.ones(200), torch.arange(200))
    weight = ExactRidge(rbf(landmarks @ landmarks.T), rows).solve(0.1).coefficients.T
    old = head_of("rbf", {"support": landmarks.half(), "weight": weight, "bias": torch.ones(10)})
    head = kernels.without_images(old)
    before, after = (each.module().logits_of_joined(new) for each in (old, head))
    assert "support" not in head.tensors and (after - before).abs().mean() < 0.1 * before.std()


@pytest.mark.parametrize("outputs", [2, 100, 5000])
def test_many_outputs_get_fewer_directions(outputs):
    directions = kernels.direction_count(3000, 10_000, outputs)
    assert 32 <= directions <= 512 and outputs * directions**2 <= 2**23


def test_large_groups_are_held_out_on_several_threads():
    inputs, labels = clustered(1000, 1)
    rows = Rows(functional.one_hot(labels).float(), torch.ones(1000), torch.arange(1000) // 500)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        held_out = ExactRidge(inputs @ inputs.T + 1, rows).solve(0.3).held_out
    finally:
        torch.set_num_threads(threads)
    assert (held_out.argmax(1) == labels).float().mean() > 0.95
