"""A sweep's space, Trainable and pruner, for a `ray.tune.Tuner` that the user sets up."""

import os
from collections.abc import Mapping
from typing import Any

import ray
from ray import tune

from thawtune.search.analysis.results import model_card
from thawtune.search.scheduling.rungs import losses_compare
from thawtune.search.setup.preflight import live_nodes
from thawtune.search.setup.preparation import prepare
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.tune.pruner import Pruner
from thawtune.spaces.domain import Choice, Domain
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.hardware import Allocation, this_machine
from thawtune.trainables.inference.image_model import ImageModel
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.tensor_files import read_tree
from thawtune.trainables.runtime.trainable import ScheduleTrainable, placement


def _tune_domain(domain: Domain) -> Any:
    if isinstance(domain, Choice):
        return domain.values[0] if len(domain.values) == 1 else tune.choice(list(domain.values))
    if domain.whole:  # Tune leaves out the upper end
        return (tune.lograndint if domain.log else tune.randint)(int(domain.min), int(domain.max) + 1)
    return (tune.loguniform if domain.log else tune.uniform)(domain.min, domain.max)


class TunerParts:
    """`trainable`, `param_space`, `metric` and `mode` go into the Tuner. So may `pruner()`."""

    def __init__(self, sweep: Sweep, code_folder: str, out: str | os.PathLike[str]) -> None:
        folder = RunFolder(out)
        folder.check_is_new()
        self._prepared = prepared = prepare(sweep, code_folder)
        prepared.store_inputs(folder.files)
        self._files, self._record = folder.files, prepared.record(folder.location)
        allocation = Allocation.of(
            sweep.resources, live_nodes() if ray.is_initialized() else [this_machine()]
        )
        self._job = prepared.job(self._record.id, folder.files, allocation)
        self.param_space = {key: _tune_domain(domain) for key, domain in sweep.full_space.domains.items()}
        self.metric, self.mode = prepared.goal.metric, "max" if prepared.goal.maximise else "min"

    @property
    def trainable(self) -> Any:
        """Start Ray first: Tune puts the data's index into its object store."""
        with_job = tune.with_parameters(ScheduleTrainable, job=self._job)
        return tune.with_resources(with_job, placement(self._job))

    def pruner(self) -> Pruner:
        sweep = self._prepared.sweep
        rungs, keep = sweep.search.rungs, sweep.search.keep
        return Pruner(sweep.epochs, self.metric, self.mode, rungs, keep, losses_compare(sweep))

    def model(self, config: Mapping[str, Any], metrics: Mapping[str, Any]) -> ImageModel:
        """The model of one reported epoch, as in `parts.model(result.config, result.metrics)`."""
        sweep, record = self._prepared.sweep, self._record
        drawn = sweep.full_space.typical(sweep.epochs).flat() | dict(config)
        weights = read_tree(self._files, record.models[str(drawn["model"])].weights_file)
        weights |= read_tree(self._files, checkpoint_file(metrics["weights"], "weights"))
        card = model_card(record, drawn, metrics["precision"], bool(metrics["reshaped"]), record.code_folder)
        return ImageModel(card, weights, self._prepared.factories)
