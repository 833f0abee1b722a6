"""A sweep's space, Trainable and pruner, for a `ray.tune.Tuner` that the user sets up."""

from collections.abc import Mapping
from typing import Any

import ray

from thawtune.search.analysis.results import model_card
from thawtune.search.setup.preparation import prepare
from thawtune.search.store.outputs import check_is_lasting
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.tune.pruner import Pruner, pruner_for
from thawtune.search.tune.user_parts import tune_domain
from thawtune.spaces.config import Config
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.hardware import Allocation, this_machine
from thawtune.trainables.cluster.ray_start import live_nodes
from thawtune.trainables.inference.image_model import ImageModel
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.storage import Location
from thawtune.trainables.io.tensor_files import read_tree
from thawtune.trainables.models.stored_weights import read_initial_weights
from thawtune.trainables.runtime.trainable import trainable_for


class TunerParts:
    """The parts for your own Tuner: `trainable`, `param_space`, `metric`, `mode` and `pruner()`."""

    def __init__(self, sweep: Sweep, code_folder: str, out: Location) -> None:
        folder = RunFolder(out)
        check_is_lasting(folder.location, "out")
        folder.check_is_new()
        prepared = prepare(sweep, code_folder)
        self._prepared = prepared
        folder.files.restrict(prepared.listing.files())
        prepared.store_inputs(folder.files)
        prepared.networks = {}
        self._files = folder.files
        self._record = prepared.record(folder.location)
        nodes = live_nodes() if ray.is_initialized() else [this_machine()]
        self._job = prepared.job(self._record.id, folder.files, Allocation.of(sweep.resources, nodes))
        self.param_space = {
            key: tune_domain(domain) for key, domain in prepared.sweep.full_space.domains.items()
        }
        self.metric = prepared.goal.metric
        self.mode = prepared.goal.mode

    @property
    def trainable(self) -> Any:
        """Start Ray first: Tune puts the data's index into its object store."""
        return trainable_for(self._job)

    def pruner(self) -> Pruner:
        """Return a new Pruner with the sweep's rungs, as the Tuner's scheduler."""
        return pruner_for(self._prepared.sweep, self._prepared.goal)

    def model(self, config: Mapping[str, Any], metrics: Mapping[str, Any]) -> ImageModel:
        """Return the model of one reported epoch, as in `parts.model(result.config, result.metrics)`."""
        sweep = self._prepared.sweep
        record = self._record
        drawn = Config.from_flat(sweep.full_space.typical(sweep.epochs).flat() | dict(config))
        weights = read_initial_weights(self._files, record.model_info(drawn))
        weights |= read_tree(self._files, checkpoint_file(metrics["weights"], "weights"))
        card = model_card(record, drawn, metrics["precision"], bool(metrics["reshaped"]), record.code_folder)
        return ImageModel(card, weights, self._prepared.factories)
