import subprocess
import sys
import types

import pytest
import ray
from ray._private import ray_constants

from thawtune import SweepError
from thawtune.trainables.cluster import ray_start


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


SLOW_EXIT = """
import ctypes, time
libc = ctypes.CDLL(None)
libc["__cxa_atexit"](libc.sleep, ctypes.c_void_p(22), None)  # it runs after Ray's static objects are gone
import thawtune
for _ in range(2):
    with thawtune.embedded_ray():
        import ray
        ray.get(ray.remote(lambda: 1).remote())
        time.sleep(4)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")
def test_a_process_that_has_started_ray_twice_does_not_crash_as_it_exits():
    assert subprocess.run([sys.executable, "-c", SLOW_EXIT], timeout=300).returncode == 0
