"""Passes over images on a cluster of three nodes."""

import os
import shutil
import threading
import time

import pytest
import ray
import servers
from inline import without_ray
from samples import settings, skip_unless_downloaded, wait_for

import thawtune
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.cluster import ray_data, spreading
from thawtune.trainables.cluster.ray_start import connected
from thawtune.trainables.cluster.spreading import Helpers, helpers_at, spread
from thawtune.trainables.data.loaders import single_pass
from thawtune.trainables.inference import batch_prediction


@pytest.fixture
def always(monkeypatch):
    """Any work is worth spreading. Yields the number of chunks in each call on Ray Data."""
    monkeypatch.setattr(spreading, "WORTH_SPREADING", 0)
    calls = []
    mapped = ray_data.mapped
    monkeypatch.setattr(
        ray_data, "mapped", lambda f, chunks, *rest: calls.append(len(chunks)) or mapped(f, chunks, *rest)
    )
    return calls


def test_short_work_stays_in_this_process_and_never_asks_the_cluster(monkeypatch):
    monkeypatch.setattr(Helpers, "free", None)
    assert list(spread(abs, range(-500, 0), Helpers(Allocation(1, 0, None, 1), False))) == list(
        range(500, 0, -1)
    )


@pytest.mark.slow
def test_a_node_is_lost_midway_and_then_all_are(tmp_path, always, monkeypatch, capsys):
    def work(number):
        time.sleep(0.4)
        return number, os.environ["THAWTUNE_CACHE"]

    with servers.cluster(tmp_path, nodes=3) as nodes, helpers_at(nodes.address) as helpers:
        results = []
        alive = dict(nodes.by_cache)
        for result in spread(work, range(150), helpers):
            results.append(result)
            if len(alive) == 3 and {place for _, place in results} >= alive.keys():
                nodes.kill(alive.pop(result[1]))
        assert [number for number, _ in results] == list(range(150))
        assert len(alive) == 2 and {place for _, place in results[-20:]} <= alive.keys() and len(always) > 1

        monkeypatch.setattr(spreading, "_PATIENCE", 25)
        results = []
        for result in spread(work, range(20), helpers):
            results.append(result)
            while result[1] in nodes.by_cache and alive:
                nodes.kill(alive.popitem()[1])
        assert [number for number, _ in results] == list(range(20))
        assert results[-1][1] == os.environ["THAWTUNE_CACHE"]
        assert "the work goes on in this process" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Cannot read")
def test_predict_evaluate_and_audit_answer_as_in_one_process(images, tmp_path, always, monkeypatch):
    skip_unless_downloaded("timm/resnet18.a1_in1k")
    values = settings(images, {"probe": "kernel"}, model="test_resnet", weights="none", epochs=1)
    with without_ray():
        thawtune.export(thawtune.run(values, tmp_path / "run", quiet=True), tmp_path / "model")
    model = thawtune.load_model(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(images, "data")
    broken = tmp_path / "data/val/red/005.png"
    broken.write_bytes(broken.read_bytes()[:200])
    monkeypatch.setattr(batch_prediction, "CHUNK", 8)
    monkeypatch.setattr(single_pass, "CHUNK", 8)

    def wait_until_idle(address):
        """Ray frees the last pass's CPUs a moment after its end. Until then the next pass works alone."""
        if address is not None:
            wait_for(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"])

    def answers(address):
        rows = model.predict("data", address=address)
        wait_until_idle(address)
        scores = model.evaluate("data", "all", address=address)
        wait_until_idle(address)
        audit = thawtune.audit("data", model="resnet18.a1_in1k", image_size=32, address=address)
        labels = [(row["path"], row["label"], row["unknown"], row.get("error")) for row in rows]
        counts = (scores["images"], scores["accuracy"], scores["skipped"], audit["images"], audit["skipped"])
        return labels, counts, [row["probability"] or 0 for row in rows]

    *expected, probabilities = answers(None)
    with servers.cluster(tmp_path, nodes=2) as nodes, connected(nodes.address):
        *found, theirs = answers(nodes.address)
        assert found == expected and theirs == pytest.approx(probabilities, abs=1e-4)
        assert always == [6, 6, 6] and expected[1][0] == 50
        with pytest.raises(thawtune.InputError, match="a cluster reads files"):
            model.predict([broken.read_bytes()], address=nodes.address)
        missing = pytest.raises(
            thawtune.InputError, match=r"On the node .*nowhere is missing. Mount the data"
        )
        wait_until_idle(nodes.address)
        with missing, helpers_at(nodes.address) as helpers:
            list(spread(single_pass.check_is_visible, ["/", "/nowhere"], helpers))


@pytest.mark.slow
def test_work_that_is_given_up_leaves_no_thread_that_could_call_ray_later(always):
    too_large = Allocation(10_000, 0, None, 1)
    with connected(None):
        before = set(threading.enumerate())
        for patience in (0, 5):  # before and after Ray Data has begun
            with pytest.raises(TimeoutError):
                next(ray_data.mapped(abs, [-1, -2], too_large, 1, patience))
            assert set(threading.enumerate()) <= before
        with helpers_at("local") as helpers:
            results = spread(abs, range(-50, 0), helpers)
            assert [next(results), next(results)] == [50, 49] and set(threading.enumerate()) > before
        assert set(threading.enumerate()) <= before
