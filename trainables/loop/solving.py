"""Multinomial logistic regression by L-BFGS, with its penalty chosen on a part of the same images."""

import torch
from torch.nn import functional

_PENALTIES = (1.0, 0.2, 0.04, 0.008, 0.0016)  # on the squared weights, against the sum of the losses
_FOLDS, _STEPS = 5, 60
_MOST_FOR_CHOOSING = 5000


def _descend(
    features: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, penalty: float, start: torch.Tensor
) -> torch.Tensor:
    """The last row of the solution is the bias."""
    solution = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([solution], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> torch.Tensor:
        optimizer.zero_grad()
        loss = _loss(features, labels, weights, solution) + penalty / 2 * solution[:-1].square().sum() / len(
            labels
        )
        loss.backward()
        return loss

    optimizer.step(objective)
    return solution.detach()


def _loss(
    features: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, solution: torch.Tensor
) -> torch.Tensor:
    return functional.cross_entropy(torch.addmm(solution[-1], features, solution[:-1]), labels, weights)


def solve(
    features: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, float]:
    """The weight and the bias of a linear layer, and its loss. `weights` has one for each class."""
    centre = features.mean(0)
    scale = (features - centre).square().sum(1).mean().sqrt().clamp(min=1e-12)
    features = (features - centre) / scale  # so that a penalty means the same for any backbone
    # The labels come sorted, so evenly spaced images keep the classes in proportion.
    sample = torch.arange(0, len(labels), -(-len(labels) // _MOST_FOR_CHOOSING), device=labels.device)
    kept, held = sample[torch.arange(len(sample)) % _FOLDS != 1], sample[1::_FOLDS]
    held = held[torch.isin(labels[held], labels[kept])]  # an unseen class would favour the largest penalty
    solution = features.new_zeros(features.shape[1] + 1, len(weights))
    best = (torch.inf, _PENALTIES[2], solution)
    for penalty in _PENALTIES if len(held) else ():
        solution = _descend(features[kept], labels[kept], weights, penalty, solution)
        if not (loss := float(_loss(features[held], labels[held], weights, solution))) < best[0]:
            break
        best = (loss, penalty, solution)
    solution = _descend(features, labels, weights, *best[1:])
    weight = solution[:-1].T / scale
    return weight, solution[-1] - weight @ centre, float(_loss(features, labels, weights, solution))
