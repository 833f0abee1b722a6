"""A fit's frozen passes and its refit use all nodes of a cluster, and survive the loss of one."""

import math
import os
import re
import threading

import pytest
import servers
from inline import without_ray
from samples import settings, wait_for, write_folder

import thawtune
from thawtune.search.store.ranking import ranked
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.strategies.fit import sizes as fit_sizes
from thawtune.search.strategies.fit.winner import WinnerChooser

pytestmark = pytest.mark.slow
SETTINGS = {
    "model": "test_resnet",
    "weights": "none",
    "resources": {"cpus": 1, "gpus": 0},
    "precision": "fp32",
}
# For each worker: any pass is worth spreading, takes a while, and leaves a mark of its node.
SLOW_PASSES = """
import importlib.abc, importlib.util, os, pathlib, sys, time

def change(module):
    from thawtune.trainables.cluster import spreading
    spreading.WORTH_SPREADING = 5
    compute = module.TapPass.__call__
    def slowly(tap_pass, ids):
        pathlib.Path(os.environ["TMPDIR"], "has computed").touch()
        time.sleep(1.5 * (len(tap_pass.frozen.feed.reader.split) > 100))
        return compute(tap_pass, ids)
    module.TapPass.__call__ = slowly

class Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != "thawtune.trainables.methods.probe.tap_pass":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), change(module))
        return spec

sys.meta_path.insert(0, Finder())
"""


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("many") / "images", 400, tint=40)


@pytest.fixture(autouse=True)
def _a_small_sample(monkeypatch):
    monkeypatch.setattr(fit_sizes, "_ALWAYS_READ", 100)
    monkeypatch.setattr(fit_sizes, "sample_size", lambda *_: 60)


def fit(data, out, address, **changes):
    return thawtune.fit(
        thawtune.Data(path=data, val_limit=30), out, "1h", address=address, **SETTINGS | changes
    )


def in_background(action):
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    return thread


def test_a_probes_refit_reads_its_features_on_all_nodes_while_one_is_lost(many, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(SLOW_PASSES)
    space = {"image_size": 32, "probe": "kernel"}
    with servers.cluster(tmp_path, nodes=0) as nodes:
        for _ in range(3):
            nodes.add({"PYTHONPATH": str(tmp_path / "site")})

        def lose_a_helper():
            wait_for(lambda: len(list(tmp_path.glob("node*/tmp/has computed"))) == 3)
            helper = next(cache for cache in nodes.by_cache if not os.path.exists(cache))
            nodes.kill(nodes.by_cache.pop(helper))

        losing = in_background(lose_a_helper)
        spread = fit(many, tmp_path / "spread", nodes.address, space=space)
        losing.join(1)
    assert len(nodes.by_cache) == 2 and spread.refit.images == 1200
    with without_ray():
        alone = fit(many, tmp_path / "alone", None, space=space, search={"max_concurrent": 1})
    assert spread.best_model().predict_proba(many) == pytest.approx(
        alone.best_model().predict_proba(many), abs=1e-4
    )


def test_a_tuned_refit_takes_a_rank_on_each_node_and_goes_on_without_a_lost_one(
    many, tmp_path, monkeypatch, capsys
):
    def tuned_first(judge, trials):
        return sorted(ranked(t for t in trials if t.status != "running"), key=lambda t: t.role == "probe")[:1]

    monkeypatch.setattr(WinnerChooser, "finalists", tuned_first)
    space = {"image_size": 32, "train_epochs": 5, "augment": "flip", "start_solved": True}
    run = RunFolder(tmp_path / "run")
    with servers.cluster(tmp_path, nodes=3) as nodes:

        def lose_a_node():
            wait_for(lambda: (tmp_path / "run/refit.json").exists() and run.refit().checkpoints, seconds=400)
            nodes.kill(nodes.by_cache.popitem()[1])

        in_background(lose_a_node)
        results = fit(many, tmp_path / "run", nodes.address, space=space, search={"trials": 1})
    output = "".join(capsys.readouterr())
    assert (results.refit.ddp_scale, results.refit.images, results.refit.is_done) == (3, 1200, True)
    assert re.search(r"The refit goes on with 1 CPU \((a rank was lost|its worker died|.*Connection)", output)
    assert len(list(tmp_path.glob("node*/cache/*/images-*"))) >= 6
    assert results.best_model().evaluate(many)["accuracy"] > 0.8


def test_under_ddp_the_first_rank_alone_solves_a_probe(images, tmp_path):
    values = settings(
        images, {"probe": ["kernel", False], "start_solved": True}, model="test_resnet", weights="none"
    )
    with servers.cluster(tmp_path) as nodes:
        results = thawtune.run(
            values | {"resources": {"cpus": 1, "workers": 2}}, tmp_path / "run", address=nodes.address
        )
    assert [trial.status for trial in results.trials] == ["completed"] * 2
    assert sorted(bool(list(tmp_path.glob(f"node{n}/cache/*/taps-*"))) for n in (0, 1)) == [False, True]
    probe, tuned = sorted(results.trials, key=lambda trial: trial.epochs)
    assert tuned.history[0].train_loss < 1.05 * math.log(3) and probe.best.kernel_head
