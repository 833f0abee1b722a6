"""Settles what the driver could not know about a worker's node."""

import dataclasses

import ray

from thawtune.trainables.messages.job import Job


def on_this_node(job: Job) -> Job:
    if not job.allocation.is_provisional:
        return job
    own = ray.get_runtime_context().get_node_id()
    node = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == own)
    return dataclasses.replace(job, allocation=job.allocation.on(node))
