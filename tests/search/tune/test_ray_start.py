import types

import pytest
import ray
from ray._private import ray_constants

from thawtune import SweepError
from thawtune.search.tune import ray_start


def test_uv_run_uploads_nothing_though_ray_was_imported_first(monkeypatch):
    def init(*arguments, **settings):
        seen.append(ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV)
        return types.SimpleNamespace(dashboard_url=None)

    seen = []
    monkeypatch.setattr(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    monkeypatch.setattr(ray, "init", init)
    with ray_start.connected("auto"):
        assert seen == [False]
    assert ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV


def test_a_start_that_times_out_is_one_message(monkeypatch):
    def init(*arguments, **settings):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(ray, "init", init)
    with (
        pytest.raises(SweepError, match="Ray did not start: The current node timed out"),
        ray_start.connected(None),
    ):
        pass
