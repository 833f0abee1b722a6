import shutil
import sys

import pytest


@pytest.fixture
def in_a_copy(request, tmp_path, monkeypatch):
    """Of the test module's `RELEASE`, whose own factory can be imported there."""
    monkeypatch.chdir(shutil.copytree(request.module.RELEASE, tmp_path / "release"))
    monkeypatch.syspath_prepend(tmp_path / "release")
    yield
    sys.modules.pop("small", None)
