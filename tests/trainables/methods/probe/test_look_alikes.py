import numpy as np
import pytest
import torch

from thawtune.trainables.inner_layers.taps import Tap
from thawtune.trainables.methods.probe.solver.examples import NumberExamples, joined_with_look_alikes
from thawtune.trainables.methods.probe.solver.head_search import solve_kernel_head


def views(scenes, each):
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(scenes, 200, generator=generator).repeat_interleave(each, 0)
    return features + 0.5 * torch.randn(features.shape, generator=generator)


def test_views_of_one_scene_are_joined_and_others_are_not():
    joined = joined_with_look_alikes(np.arange(120), [views(40, 3)]).reshape(40, 3)
    assert (joined == joined[:, :1]).all() and len(set(joined[:, 0])) == 40
    assert len(set(joined_with_look_alikes(np.arange(120), [views(120, 1)]))) == 120


def test_a_smooth_series_is_not_chained_into_one_group():
    angles = torch.linspace(0, 6, 200)
    joined = joined_with_look_alikes(np.arange(200), [torch.stack([angles.cos(), angles.sin()], dim=1)])
    assert np.bincount(joined).max() <= 8


def test_a_head_gets_no_credit_for_recalling_a_scene():
    features = views(100, 3)
    labels = np.random.default_rng(0).standard_normal((100, 1), np.float32).repeat(3, 0)
    examples = NumberExamples(labels, np.zeros(300, int), [""] * 300, "cpu")
    tap = Tap(module="block", positions=1, channels=200)
    solved = solve_kernel_head(lambda ids, taps: (ids, [features[ids]]), [tap], examples)
    assert solved.fit.loss == pytest.approx(labels.var(), rel=0.15)
