"""The Ray Trainables: one epoch a step, on an actor that is reused from trial to trial."""

from typing import Any, Protocol

from ray import tune

from thawtune.spaces.config import Config
from thawtune.spaces.errors import ThawtuneError
from thawtune.spaces.plan import compile_plan
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.runtime.job import Assignment, Failure, Job, Report


class Runner(Protocol):
    def begin(self, assignment: Assignment) -> None: ...
    def attempt(self) -> Report | Failure: ...
    def end(self) -> None: ...


def placement(job: Job) -> tune.PlacementGroupFactory:
    resources = job.sweep.resources
    bundle = {"CPU": job.allocation.cpus, "GPU": job.allocation.gpus}
    if resources.accelerator:
        bundle[f"accelerator_type:{resources.accelerator}"] = 0.001
    # With several workers the Trainable only relays, and needs nothing itself.
    return tune.PlacementGroupFactory(
        [bundle] if resources.workers == 1 else [{}] + [bundle] * resources.workers
    )


class SweepTrainable(tune.Trainable):
    """Carries out what a sweep's driver assigns. The run folder, not Tune, holds the checkpoints."""

    def setup(self, config: dict[str, Any], job: Job) -> None:  # type: ignore[override]
        self.job, self.runner = job, self.new_runner(job)
        self.reset_config(config)

    def new_runner(self, job: Job) -> Runner:
        # Imported here, so that the driver and a relaying actor never load Composer.
        if job.sweep.resources.workers > 1:
            from thawtune.trainables.runtime.ranks import Ranks

            return Ranks(job)
        from thawtune.trainables.runtime.worker import Worker

        return Worker(job)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.runner.begin(Assignment.model_validate_json(new_config["assignment"]))
        return True

    def step(self) -> dict[str, Any]:
        outcome = self.runner.attempt()
        return {"report" if isinstance(outcome, Report) else "failure": outcome.model_dump_json()}

    def cleanup(self) -> None:
        self.runner.end()


class ScheduleTrainable(SweepTrainable):
    """For a user's own Tuner: it takes a flat config and reports the metrics under their names."""

    _own: bool  # whether this actor wrote the last checkpoint

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        space = self.job.sweep.full_space
        config = Config.from_flat(space.typical(self.job.sweep.epochs).flat() | new_config)
        self._config = config.flat()
        self._plan = compile_plan(config, self.job.sweep.epochs, self.job.models[config.model].layers)
        self.load_checkpoint({"config": self._config, "checkpoints": []})
        return True

    def step(self) -> dict[str, Any]:
        outcome = self.runner.attempt()
        if isinstance(outcome, Failure):
            raise ThawtuneError(f"{outcome.message}\n{outcome.traceback}")
        if self._own:  # an older state is recomputed, should a scheduler go back to it
            self.job.folder.delete(checkpoint_file(self._checkpoints[-1], "state"))
        self._checkpoints.append(outcome.checkpoint)
        self._own = True
        return outcome.metrics | {
            "train_loss": outcome.train_loss,
            "trainable_layers": len(self._plan.trainable[len(self._checkpoints) - 1]),
            "epochs": len(self._checkpoints),
            "weights": outcome.checkpoint,
            "precision": outcome.precision,
            "reshaped": outcome.reshaped,
            "done": len(self._checkpoints) == self.job.sweep.epochs,
        }

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, Any]:
        """Only points at the files in the folder."""
        return {"config": self._config, "checkpoints": list(self._checkpoints)}

    def load_checkpoint(self, checkpoint: Any) -> None:
        if checkpoint["config"] != self._config:
            raise ThawtuneError(
                "A trial cannot go on from another config's checkpoint, as PBT would have it."
            )
        self._checkpoints: list[str] = list(checkpoint["checkpoints"])
        self._own = False
        self.runner.begin(Assignment(config=self._config, checkpoints=tuple(self._checkpoints)))
