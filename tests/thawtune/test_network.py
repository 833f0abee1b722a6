"""Traces each way in which a Ray head starts, in a network namespace of its own."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from samples import COMMAND, finished, settings, sweep_file

import thawtune

pytestmark = pytest.mark.slow
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
STRACE = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,connect,sendto,sendmmsg", "-o", "trace"]
TEST_CLUSTER = f"""
import pathlib, sys, time
sys.path.append({str(Path(__file__).parents[1] / "support")!r})
import servers
from thawtune.trainables.cluster.ray_start import connected
dashboard = sys.argv[1] == "dashboard"
with servers.cluster(pathlib.Path.cwd(), 1, dashboard) as nodes, connected(nodes.address):
    time.sleep(8)
"""
RAY_DATA = """
from thawtune.trainables.cluster import spreading
spreading.WORTH_SPREADING = 0
with spreading.helpers_at("local") as helpers:
    assert len(set(spreading.spread(lambda _: __import__("os").getpid(), range(4), helpers))) > 1
"""
RUN = [*COMMAND, "run", "sweep.yaml", "--out", "run"]
STARTS = {
    "embedded": RUN,
    "embedded with two ranks": [*RUN, "--set", "resources.workers=2"],
    "embedded with its dashboard": [*RUN, "--ray-dashboard"],
    "embedded with Ray Data": [sys.executable, "-c", RAY_DATA],
    "the tests' cluster": [sys.executable, "-c", TEST_CLUSTER, "plain"],
    "the tests' cluster with its dashboard": [sys.executable, "-c", TEST_CLUSTER, "dashboard"],
}


@pytest.fixture(autouse=True)
def _can_trace():
    if not shutil.which("strace") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("needs strace, iproute2 and a network namespace")


def assert_only_loopback(trace):
    calls = [line for line in trace.read_text().splitlines() if "sa_family=AF_INET" in line]
    assert len(calls) > 10
    assert [
        call
        for call in calls
        if not re.search(r'"(::1|(::ffff:)?127\.0\.0\.1)"', call) or "htons(53)" in call
    ] == []


@pytest.mark.parametrize("start", STARTS)
def test_ray_binds_and_contacts_only_loopback(images, tmp_path, start):
    sweep_file(tmp_path, settings(images, epochs=1))
    command = [*ISOLATED, *STRACE, *STARTS[start]]
    finished(
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    )
    assert_only_loopback(tmp_path / "trace")


def test_an_onnx_export_contacts_nobody_and_leaves_no_trace(images, tmp_path, inline):
    thawtune.run(settings(images, epochs=1), tmp_path / "run", quiet=True)
    (home := tmp_path / "home").mkdir()
    kept = {name: os.environ[name] for name in ("PATH", "THAWTUNE_CACHE")}
    command = [*ISOLATED, *STRACE, *COMMAND, "export", "run", "--to", "model", "--onnx"]
    subprocess.run(command, cwd=tmp_path, env=kept | {"HOME": str(home)}, check=True)
    assert "htons(53)" not in (tmp_path / "trace").read_text()
    assert not list(home.iterdir())  # where onnxruntime would keep what it has yet to report


CLIENT = """
import concurrent.futures, json, pathlib, signal, subprocess, sys, urllib.error, urllib.request
example, *paths = sys.argv[1:]
server = subprocess.Popen([sys.executable, example, "model"], stdout=subprocess.PIPE, text=True)
next(line for line in server.stdout if line.startswith("Serving on"))

def post(path):
    try:
        return json.load(urllib.request.urlopen("http://127.0.0.1:8000/", pathlib.Path(path).read_bytes()))
    except urllib.error.HTTPError as error:
        return error.code

try:
    answers = [post("sweep.yaml"), *concurrent.futures.ThreadPoolExecutor(8).map(post, paths)]
finally:
    server.send_signal(signal.SIGINT)
    server.communicate()
pathlib.Path("answers.json").write_text(json.dumps(answers))
"""


def test_the_serve_example_answers_as_predict_does_and_stays_on_loopback(images, tmp_path, inline):
    values = settings(images, {"probe": "kernel"}, model="test_resnet", weights="none")
    thawtune.export(
        thawtune.run(sweep_file(tmp_path, values), tmp_path / "run", quiet=True), tmp_path / "model"
    )
    paths = sorted(map(str, images.glob("val/*/*")))
    example = Path(__file__).parents[2] / "examples/serve_model.py"
    command = [*ISOLATED, *STRACE, sys.executable, "-c", CLIENT, example, "sweep.yaml", *paths]
    subprocess.run(command, cwd=tmp_path, check=True)
    rows = thawtune.load_model(tmp_path / "model").predict(paths)
    expected = [pytest.approx(row | {"path": None}, abs=1e-5) for row in rows]
    assert json.loads((tmp_path / "answers.json").read_text()) == [400, 400, *expected]
    assert_only_loopback(tmp_path / "trace")
