import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge

from thawtune.trainables.methods.probe.solver.ridge import ExactRidge, NystromRidge, Rows


def problem(groups, seed=0):
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(len(groups), 5, generator=generator)
    targets = features[:, :2].sin() + 0.1 * torch.randn(len(groups), 2, generator=generator)
    weights = 0.5 + torch.rand(len(groups), generator=generator)
    kernel = torch.exp(-0.2 * torch.cdist(features, features) ** 2)
    return kernel, Rows(targets, weights, torch.tensor(groups))


def reference(kernel, rows, kept, asked, penalty):
    ridge = KernelRidge(alpha=penalty, kernel="precomputed")
    ridge.fit(kernel[kept][:, kept].numpy(), rows.targets[kept].numpy(), rows.weights[kept].numpy())
    return ridge.predict(kernel[asked][:, kept].numpy())


@given(st.lists(st.integers(0, 9), min_size=2, max_size=25).filter(lambda groups: len(set(groups)) > 1))
def test_held_out_predictions_are_those_of_a_solution_without_the_whole_group(groups):
    kernel, rows = problem(groups)
    solution = ExactRidge(kernel, rows).solve(0.3)
    everything = rows.groups >= 0
    assert (kernel @ solution.coefficients).numpy() == pytest.approx(
        reference(kernel, rows, everything, everything, 0.3), abs=1e-3
    )
    for group in set(groups):
        is_member = rows.groups == group
        expected = reference(kernel, rows, ~is_member, is_member, 0.3)
        assert solution.held_out[is_member].numpy() == pytest.approx(expected, abs=1e-3)


def test_with_enough_landmarks_the_approximation_is_close_and_holds_out_whole_groups():
    kernel, rows = problem([place // 3 for place in range(600)])
    is_landmark = torch.arange(600) % 3 > 0
    parts = torch.arange(600)[~is_landmark].split(64)
    others = ((kernel[part][:, is_landmark], Rows(*(column[part] for column in rows))) for part in parts)
    landmarks = Rows(*(column[is_landmark] for column in rows))
    solution = NystromRidge(kernel[is_landmark][:, is_landmark], landmarks, others).solve(1.0)
    everything = rows.groups >= 0
    exact = reference(kernel, rows, everything, everything, 1.0)
    assert abs((kernel[:, is_landmark] @ solution.coefficients).numpy() - exact).mean() < 0.005
    in_fold = rows.groups % 5 == 2
    without_fold = reference(kernel, rows, ~in_fold, in_fold & is_landmark, 1.0)
    found = solution.held_out[in_fold[is_landmark]].numpy()
    assert abs(found - without_fold).mean() < 0.005 < abs(found - exact[in_fold & is_landmark]).mean() / 3


def test_a_penalty_that_the_precision_cannot_bear_gives_no_solution():
    _, rows = problem(list(range(50)))
    assert ExactRidge(torch.ones(50, 50), rows).solve(1e-12) is None
