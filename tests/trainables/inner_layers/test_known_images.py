import pytest
import torch

from thawtune.trainables.inner_layers.known_images import KnownImages
from thawtune.trainables.inner_layers.taps import Tap

TAP = Tap(module="fc", reads="input", positions=1, channels=200)


def drawn(count, seed, kinds=slice(0, 4)):
    """Features around some of eight fixed points."""
    points = torch.randn(8, 200, generator=torch.Generator().manual_seed(0))[kinds]
    noise = torch.randn(count, 200, generator=torch.Generator().manual_seed(seed))
    return [points[torch.arange(count) % len(points)] + 0.5 * noise]


def flagged(check, features):
    return float((check.module().distances(features) > check.spec.threshold).float().mean())


@pytest.mark.matrix
@pytest.mark.parametrize("share", [0.02, 0.05, 0.2])
def test_the_share_that_was_asked_for_is_flagged_among_new_images_of_the_same_kind(share):
    check = KnownImages.of([TAP], drawn(400, 1), drawn(1000, 2)).check(share)
    assert flagged(check, drawn(4000, 3)) == pytest.approx(share, rel=0.35)
    assert flagged(check, drawn(100, 4, slice(4, 8))) == 1


def test_with_few_held_out_images_none_of_them_is_flagged():
    check = KnownImages.of([TAP], drawn(8, 1), drawn(3, 2)).check(0.05)
    assert (flagged(check, drawn(3, 2)), check.spec.share) == (0, 0.25)


def test_its_size_is_bounded_and_no_centre_is_one_image():
    references = drawn(1000, 1)
    references[0][0] *= -1  # far from all others, and where a cluster begins
    tensors = KnownImages.of([TAP], references, drawn(50, 2)).tensors
    assert len(tensors["centres"]) <= 128 and len(tensors["basis"]) <= 128
    centred = torch.nn.functional.normalize(references[0], dim=1) - tensors["mean"]
    points = centred @ tensors["basis"].float().T * tensors["scales"]
    assert torch.cdist(points, tensors["centres"]).min() > 0.05


@pytest.mark.parametrize("count", [1, 2, 30])
def test_images_that_are_all_alike_give_finite_distances(count):
    same = [torch.ones(count, 200)]
    check = KnownImages.of([TAP], same, same).check()
    assert (flagged(check, same), flagged(check, drawn(5, 1))) == (0, 1)
