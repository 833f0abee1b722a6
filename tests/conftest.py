import contextlib
import functools
import os
import shutil

import pytest
from hypothesis import settings
from samples import write_folder

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leave all but the first case of each matrix to `make test-slow`."""
    seen = set()
    for item in items:
        if item.get_closest_marker("matrix") and not item.get_closest_marker("gpu"):
            if (item.path, item.originalname) in seen:
                item.add_marker(pytest.mark.thorough)
            seen.add((item.path, item.originalname))


@pytest.fixture(scope="module", autouse=True)
def _node_cache(tmp_path_factory):
    """A cache of each module's own stays small, and so is quick to search."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("THAWTUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs everything, so there only the want of a GPU may skip a test."""
    report = yield
    if report.skipped and os.environ.get("THAWTUNE_NO_SKIPS") and "CUDA" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Three classes with 11 training and 6 validation images each: batches of 8 leave a last batch of one."""
    root = tmp_path_factory.mktemp("images")
    write_folder(root / "train", 11, seed=0)
    write_folder(root / "val", 6, seed=1)
    return root


@pytest.fixture(scope="module")
def shared_ray():
    from thawtune.trainables.cluster.ray_start import connected

    with connected(None):
        yield


@pytest.fixture(scope="module")
def inline():
    from inline import without_ray

    with without_ray() as steps:
        yield steps


@pytest.fixture(scope="session")
def _started_browser():
    """Returns a browser by its name. Each is started once, and only if a test needs it."""
    from browsing import BROWSERS

    with contextlib.ExitStack() as stack:

        @functools.cache
        def started(name):
            kind = BROWSERS[name]
            if not shutil.which(kind.driver_program):
                pytest.skip(f"needs {name} and {kind.driver_program}")
            return stack.enter_context(kind())

        yield started


@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.thorough)])
def browser(request, _started_browser):
    yield (started := _started_browser(request.param))
    started.get("about:blank")  # or a live page would go on asking its server
