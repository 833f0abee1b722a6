import pytest
from samples import settings

import thawtune


@pytest.fixture(scope="module")
def results(images, tmp_path_factory, inline):
    return thawtune.run(settings(images, {"lr": 0.003}), tmp_path_factory.mktemp("run"), quiet=True)


@pytest.fixture(scope="module")
def exported(results, tmp_path_factory):
    thawtune.export(results, folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture(scope="module")
def model(exported):
    return thawtune.load_model(exported, trust_code=True)
