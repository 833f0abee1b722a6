"""The Ray Trainable: one epoch a step, on an actor that is reused from trial to trial."""

from typing import Any

from ray import tune

from thawtune.spaces.config import Config
from thawtune.spaces.errors import ThawtuneError
from thawtune.trainables.cluster.spreading import Helpers
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.messages.job import Assignment, Failure, Job
from thawtune.trainables.patches import importing_libraries
from thawtune.trainables.runtime.ranks import on_this_node

OUTCOME = "thawtune_outcome"  # in a result, for the driver alone


class ScheduleTrainable(tune.Trainable):
    """Takes a flat config, and reports each epoch's metrics under their names."""

    def setup(self, config: dict[str, Any], job: Job) -> None:  # type: ignore[override]
        self.job = job
        self.runner = self.new_runner(job)
        space = job.sweep.full_space
        self._typical = space.typical(job.sweep.epochs).flat()
        if not space.has("lr"):  # so that each config gets the rate that suits it
            del self._typical["lr"]
        self.reset_config(config)

    def new_runner(self, job: Job) -> Any:
        """Return a Worker, or Ranks for DDP. They are imported here, so that the driver never loads them."""
        if job.allocation.workers > 1:
            from thawtune.trainables.runtime.ranks import Ranks

            return Ranks(job)
        with importing_libraries():
            from thawtune.trainables.runtime.worker import Worker

        return Worker(on_this_node(job), helpers=Helpers(job.allocation, is_one_of_them=True))

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        config = self.job.plan(Config.from_flat(self._typical | new_config)).config
        self._config = config.flat()
        self._epochs = config.length(self.job.sweep.epochs)
        self.assign(Assignment(self._config), by_driver=False)
        return True

    def assign(self, assignment: Assignment, by_driver: bool = True) -> None:
        """Tell the trial where it stands.

        With `by_driver`, the driver manages its checkpoints and failures.
        """
        self._has_driver = by_driver
        self._has_stepped = False
        self._reused = list(assignment.reused)
        self._checkpoints = list(assignment.checkpoints[: len(assignment.checkpoints) - len(self._reused)])
        self.runner.begin(assignment)

    def step(self) -> dict[str, Any]:
        outcome = self._reused.pop(0) if self._reused else self.runner.attempt()
        if isinstance(outcome, Failure):
            if self._has_driver:  # an exception would cost the actor
                return {OUTCOME: outcome}
            raise ThawtuneError(f"{outcome.message}\n{outcome.traceback}")
        self._checkpoints.append(outcome.checkpoint)
        epochs = len(self._checkpoints)
        if self._has_driver:
            return outcome.result(epochs) | {OUTCOME: outcome}
        if self._has_stepped:  # an older state is recomputed if a scheduler goes back to it
            self.job.folder.delete(checkpoint_file(self._checkpoints[-2], "state"))
        self._has_stepped = True
        model = {"weights": outcome.checkpoint, "precision": outcome.precision, "reshaped": outcome.reshaped}
        return outcome.result(epochs) | model | {"epochs": epochs, "done": epochs == self._epochs}

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, Any]:
        """Return the names of the checkpoints. Their files are already in the run folder."""
        return {"config": self._config, "checkpoints": list(self._checkpoints)}

    def load_checkpoint(self, checkpoint: Any) -> None:
        if checkpoint["config"] != self._config:
            raise ThawtuneError("A trial cannot go on from another config's checkpoint, as under PBT.")
        if not self._has_driver:
            self.assign(Assignment(self._config, tuple(checkpoint["checkpoints"])), by_driver=False)

    def cleanup(self) -> None:
        self.runner.end()


def trainable_for(job: Job) -> Any:
    """Return the Trainable with its job and resources. The job goes into Ray's object store."""
    given = job.allocation
    bundle = {"CPU": given.cpus, "GPU": given.gpus}
    if given.accelerator:
        bundle[f"accelerator_type:{given.accelerator}"] = 0.001
    # With several workers the Trainable only relays, and needs nothing itself.
    group = tune.PlacementGroupFactory([bundle] if given.workers == 1 else [{}] + [bundle] * given.workers)
    return tune.with_resources(tune.with_parameters(ScheduleTrainable, job=job), group)
