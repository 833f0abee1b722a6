"""Runs single trials on a real Worker, without Ray."""

import uuid

import torch
from samples import settings

from thawtune import api
from thawtune.search.setup.preparation import prepare
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Assignment
from thawtune.trainables.runtime.worker import Worker


class Rig:
    def __init__(self, images, folder, space=None, **changes):
        self.prepared = prepare(*api.resolve(settings(images, space, **changes)))
        self.folder, sweep = Folder(folder / uuid.uuid4().hex), self.prepared.sweep
        self.prepared.store_inputs(self.folder)
        self.job = self.prepared.job(
            uuid.uuid4().hex, self.folder, Allocation(1, sweep.resources.gpus, None, 1)
        )
        self.config = sweep.full_space.typical(sweep.epochs)

    def begin(self, checkpoints=(), **options):
        worker = Worker(self.job)
        worker.begin(Assignment(config=self.config.flat(), checkpoints=tuple(checkpoints), **options))
        return worker

    def train(self, checkpoints=()):
        """The report and the weights after each remaining epoch."""
        worker, epochs = self.begin(checkpoints), []
        for _ in range(len(checkpoints), self.job.sweep.epochs):
            report = worker.step()
            epochs.append((report, snapshot(worker.learner.network)))
        worker.end()
        return epochs


def named_rig(images, folder, space=None, **changes):
    """With a GPU, and without a factory, whose shipping would need Ray."""
    own = {"model": "test_resnet", "weights": "none", "resources": {"gpus": 1}}
    return Rig(images, folder, space, **own | changes)


def snapshot(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def differing(first, second):
    return {name for name in first if name not in second or not torch.equal(first[name], second[name])}
