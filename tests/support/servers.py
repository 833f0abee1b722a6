"""Multi-node Ray and S3, both on loopback."""

import contextlib
import os
import socket
from unittest import mock

from thawtune.trainables.cluster.ray_start import quiet_head

_QUICK_TO_NOTICE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_failure_threshold": 8,
}


class Nodes:
    """Each node has a cache and a scratch folder of its own."""

    def __init__(self, cluster, folder):
        self.cluster, self.address, self._folder, self.by_cache = cluster, cluster.address, folder, {}

    def add(self, environment=None, **resources):
        home = self._folder / f"node{len(self.by_cache)}"
        (home / "tmp").mkdir(parents=True)
        own = {"THAWTUNE_CACHE": str(home / "cache"), "TMPDIR": str(home / "tmp")} | (environment or {})
        with mock.patch.dict(os.environ, own):
            node = self.cluster.add_node(**{"num_cpus": 1, "num_gpus": 0} | resources)
        self.by_cache[own["THAWTUNE_CACHE"]] = node
        return node

    def kill(self, node):
        self.cluster.remove_node(node, allow_graceful=False)


@contextlib.contextmanager
def cluster(folder, nodes=2, dashboard=False, head_cpus=0):
    with quiet_head():
        from ray.cluster_utils import Cluster

        head = {
            "num_cpus": head_cpus,
            "num_gpus": 0,
            "include_dashboard": dashboard,
            "_system_config": _QUICK_TO_NOTICE,
        }
        started = Cluster(initialize_head=True, head_node_args=head | {"dashboard_host": "127.0.0.1"})
        try:
            handle = Nodes(started, folder)
            for _ in range(nodes):
                handle.add()
            yield handle
        finally:
            started.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Bucket:
    def __init__(self, port, name):
        self._port, self.address = port, f"s3://{name}"

    def start(self):
        from moto.server import ThreadedMotoServer

        self._server = ThreadedMotoServer("127.0.0.1", self._port, verbose=False)
        self._server.start()

    def stop(self):
        self._server.stop()


@contextlib.contextmanager
def s3():
    import logging

    import boto3

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    port = free_port()
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    bucket = Bucket(port, f"bucket-{port}")
    with mock.patch.dict(os.environ, environment):
        bucket.start()
        try:
            boto3.client("s3").create_bucket(Bucket=f"bucket-{port}")
            yield bucket
        finally:
            bucket.stop()
