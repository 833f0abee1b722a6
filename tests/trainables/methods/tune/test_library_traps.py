"""Each test pins a library's behaviour that thawtune works around. When one fails, that workaround can go."""

import inspect

import pytest
import tiny
import torch
from composer import Trainer
from composer.algorithms.ema.ema import EMAParameters
from composer.models import ComposerClassifier


def trainer(**options):
    model = ComposerClassifier(tiny.Network(3), 3)
    batches = torch.utils.data.DataLoader([(torch.zeros(3, 16, 16), 0)] * 8, 4)
    optimizer = torch.optim.SGD(model.parameters())
    return Trainer(
        model=model,
        optimizers=optimizer,
        train_dataloader=batches,
        device="cpu",
        progress_bar=False,
        **options,
    )


def test_composer_refuses_bf16_on_a_cpu():
    with pytest.raises(ValueError, match="not supported for CPU"):
        trainer(precision="amp_bf16")


def test_fitting_one_epoch_overwrites_the_length_of_the_run():
    stepped = trainer(max_duration="9ep")
    stepped.fit(duration="1ep")
    assert stepped.state.max_duration == "1ep"


def test_ema_leaves_out_what_is_frozen_when_it_starts():
    assert EMAParameters(tiny.Network(3).requires_grad_(False)).named_parameters_dict == {}


def test_fused_sgd_fails_when_a_parameter_joins_late():
    early, late = (torch.nn.Parameter(torch.ones(2)) for _ in range(2))
    optimizer = torch.optim.SGD([early, late], momentum=0.9, fused=True)
    early.grad = torch.ones(2)
    optimizer.step()
    late.grad = torch.ones(2)
    with pytest.raises((AttributeError, RuntimeError, TypeError)):
        optimizer.step()


def test_a_ray_head_asks_for_its_cloud_provider_before_it_looks_at_the_opt_out():
    from ray.dashboard.modules.usage_stats.usage_stats_head import UsageStatsHead

    source = inspect.getsource(UsageStatsHead.run)
    assert source.index("~/ray_bootstrap_config.yaml") < source.index("usage_stats_enabled")
