import numpy as np
import pytest
import torch

from thawtune.trainables.inner_layers.known_images import KnownImages
from thawtune.trainables.inner_layers.stored_head import StoredKernelHead
from thawtune.trainables.inner_layers.taps import Tap
from thawtune.trainables.methods.probe.solver import kept_head
from thawtune.trainables.methods.probe.solver.examples import ClassExamples
from thawtune.trainables.methods.probe.solver.head_search import solve_kernel_head

TAP = Tap(module="fc", reads="input", positions=1, channels=64)
POINTS = 1 + 0.45 * torch.randn(4, 64, generator=torch.Generator().manual_seed(0))


def drawn(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    features = POINTS[labels] + torch.randn(len(labels), 64, generator=torch.Generator().manual_seed(seed))
    examples = ClassExamples(labels, [""] * len(labels), torch.ones(len(counts)))
    return lambda ids, taps: (ids, [features[ids]]), examples, features


def recalls(head):
    """Of the three old classes together, and of the new one."""
    _, examples, features = drawn([300] * 4, 9)
    right = head.module().logits([features]).argmax(1).numpy() == examples.labels
    return right[:900].mean(), right[900:].mean()


@pytest.mark.parametrize("landmarks", [3000, 40])
@pytest.mark.parametrize("kernel", ["linear", "quadratic"])
def test_a_new_class_does_not_take_over_from_old_ones_that_the_new_data_hardly_has(
    kernel, landmarks, monkeypatch
):
    monkeypatch.setattr(kept_head, "MAX_LANDMARKS", landmarks)
    read, examples, features = drawn([150] * 3, 1)
    old = solve_kernel_head(read, [TAP], examples, [kernel]).head
    typical = KnownImages.of([TAP], [features], [features]).check().typical_features()
    padded = {
        name: torch.cat([rows - rows.mean(0), torch.zeros_like(rows[:1])])
        for name, rows in old.tensors.items()
        if name in ("weight", "bias", "products")
    }
    earlier = StoredKernelHead(old.spec, old.tensors | padded)

    read, examples, _ = drawn([2, 2, 2, 50], 2)
    on_old, on_new = recalls(kept_head.solve_on_top(earlier, read, examples, typical).head)
    assert on_old > recalls(old)[0] - 0.15 and on_new > 0.8
    assert on_old > recalls(kept_head.solve_on_top(earlier, read, examples).head)[0] + 0.1
    assert on_old > recalls(solve_kernel_head(read, [TAP], examples, [kernel]).head)[0] + 0.2
