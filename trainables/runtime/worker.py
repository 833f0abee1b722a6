"""Carries out assignments in one process: restores, trains, scores and saves."""

import contextlib
import dataclasses
import gc
import math
import time
import uuid
from typing import TYPE_CHECKING, Any

import torch

from thawtune.spaces.config import TrialConfig
from thawtune.spaces.errors import DamagedFileError, StorageError
from thawtune.spaces.plan import Plan, digest
from thawtune.trainables.backend.cuda_build import why_no_cuda
from thawtune.trainables.io.checkpoint_names import Part, checkpoint_file
from thawtune.trainables.io.tensor_files import read_tree
from thawtune.trainables.learners.context import WorkerContext
from thawtune.trainables.learners.probe_learner import ProbeLearner
from thawtune.trainables.messages.job import Assignment, Failure, Job, Report
from thawtune.trainables.problems.class_scores import Scores
from thawtune.trainables.runtime.checkpoint_writer import CheckpointWriter
from thawtune.trainables.runtime.failures import failure_of
from thawtune.trainables.runtime.loading import has_factories, load_composer

if TYPE_CHECKING:
    from thawtune.trainables.learners.composer_learner import ComposerLearner


def _agree(recorded: dict[str, float], found: dict[str, float]) -> bool:
    return all(math.isclose(recorded[k], found[k], rel_tol=1e-5) for k in recorded.keys() & found.keys())


def new_trainer(
    context: WorkerContext, plan: Plan, microbatch: int | None = None, with_val: bool = False
) -> "ComposerLearner":
    # Composer takes seconds to load, which a worker that only probes is spared.
    from thawtune.trainables.learners.composer_learner import ComposerLearner

    config = plan.config
    name = f"thawtune-{plan.key[:8]}" + "-refit" * with_val
    input_spec = context.job.sweep.input_spec(config)._replace(with_val=with_val)
    return ComposerLearner(
        context, config.backbone, input_spec, TrialConfig(config), plan.stages, microbatch, name
    )


class Worker:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._context: WorkerContext | None = None
        self._assignment: Assignment | None = None
        self._writer = CheckpointWriter(job.folder)
        self._files: dict[str, int] = {}
        self._pending_files: tuple[str, ...] = ()
        self._replaced: dict[str, tuple[str, dict[str, float]]] = {}
        self._recomputed = 0
        self._has_composer = False
        self.training: ComposerLearner | ProbeLearner | None = None

    @property
    def context(self) -> WorkerContext:
        # Made on first use, so that an error in it is reported like any other.
        if self._context is None:
            self._context = WorkerContext(self._job)
            self._context.numerics.tune_process()
        return self._context

    def begin(self, assignment: Assignment) -> None:
        self._assignment = assignment  # first, since closing the last trial runs the user's code
        self._release()

    def end(self) -> None:
        with contextlib.suppress(StorageError):  # the driver sees for itself what has not arrived
            self._writer.wait()
        self._release()

    def _release(self) -> None:
        training = self.training
        self.training = None
        if training is not None and not isinstance(training, ProbeLearner):
            training.close()
            del training
            gc.collect()  # a Trainer is full of cycles

    def attempt(self) -> Report | Failure:
        """`step`, with what goes wrong as a value."""
        try:
            return self.step()
        except Exception as error:
            failure = failure_of(error)
        if failure.kind == "memory" and self._context is not None and self._context.gpu_cache is not None:
            self._context.gpu_cache.give_up()
        return failure

    def step(self) -> Report:
        assignment = self._assignment
        began = time.perf_counter()
        assert assignment is not None
        self._files = {}
        self._pending_files = ()
        self._replaced = {}
        self._recomputed = 0
        self.context.threads = assignment.threads or self.context.numerics.threads
        torch.set_num_threads(self.context.threads)
        training = self.training or self._catch_up(assignment)
        if assignment.purpose != "train":
            checkpoint = self._current(assignment.checkpoints[-1])
            metrics = dict[str, float]()
            if assignment.purpose == "score" and "test" in self._job.catalog.splits:
                tested, metrics = training.score_test()
                self._save(checkpoint, {"test": tested})
            trained = False
        else:
            checkpoint = f"{assignment.owner}-{uuid.uuid4().hex[:12]}".lstrip("-")
            trained = self._plan.stages[training.epochs_done].training is not None
            scores, metrics = self._run_epoch(training, assignment.microbatch)
            self._save_epoch(training, checkpoint, scores, assignment.writes_behind)
        numerics = self.context.numerics
        notes = set(training.inputs.notes)
        if not isinstance(training, ProbeLearner):
            notes.update(training.logger_notes())
        loss, speed = training.pace if trained else (None, None)
        if self._job.allocation.gpus and numerics.device == "cpu":
            notes.add(why_no_cuda())
        readers = self.context.readers.values()
        return Report(
            checkpoint=checkpoint,
            files=self._files,
            pending=self._pending_files,
            **self._plan.shown(training.epochs_done - 1),
            metrics=metrics,
            train_loss=loss,
            images_per_second=speed,
            seconds=time.perf_counter() - began,
            recomputed=self._recomputed,
            replaced=self._replaced,
            microbatch=assignment.microbatch,
            numerics=numerics.key,
            precision=numerics.precision,
            reshaped=training.reshaped,
            findings=training.findings if isinstance(training, ProbeLearner) else None,
            keys_read=tuple(sorted(training.keys_read)),
            notes=tuple(sorted(notes)),
            unreadable={name: why for reader in readers for name, why in reader.unreadable.items()},
        )

    def _run_epoch(
        self, training: "ComposerLearner | ProbeLearner", microbatch: int | None
    ) -> tuple[Scores | None, dict[str, float]]:
        epoch = training.epochs_done
        if not isinstance(training, ProbeLearner):
            training.limit = microbatch
            training.log({key: self._plan.shown(epoch)[key] for key in ("trainable_layers", "batch_size")})
        scores, metrics = training.run_epoch(self._plan.stages[epoch])
        # A refit has trained on the images that it was scored on.
        return (None, {}) if self._assignment is not None and self._assignment.with_val else (scores, metrics)

    def _save_epoch(
        self,
        training: "ComposerLearner | ProbeLearner",
        checkpoint: str,
        scores: Scores | None,
        behind: bool = False,
    ) -> None:
        parts: dict[Part, Any] = {"weights": training.scored_weights}
        if not isinstance(training, ProbeLearner) and training.epochs_done < len(self._plan.stages):
            parts["state"] = training.resumable_state()
        if scores is not None:
            parts["val"] = scores
        if isinstance(training, ProbeLearner) and training.out_of_fold is not None:
            parts["folds"] = training.out_of_fold
        self._save(checkpoint, parts, behind)

    def _save(self, checkpoint: str, parts: dict[Part, Any], behind: bool = False) -> None:
        contents = {checkpoint_file(checkpoint, part): content for part, content in parts.items()}
        if self.context.rank == 0 and behind:
            self._writer.begin(contents)
            self._pending_files = tuple(contents)
        elif self.context.rank == 0:
            self._files |= self._writer.write(contents)

    def _new_training(self, plan: Plan, assignment: Assignment) -> "ComposerLearner | ProbeLearner":
        config = plan.config
        context = self.context
        if config.probe:
            input_spec = self._job.sweep.input_spec(config)._replace(with_val=assignment.with_val)
            return ProbeLearner(
                context,
                config.backbone,
                input_spec,
                TrialConfig(config),
                assignment.mirrors,
                assignment.microbatch,
            )
        if not self._has_composer:
            load_composer(is_whole=has_factories(self._job.sweep))
            self._has_composer = True
        return new_trainer(context, plan, assignment.microbatch, assignment.with_val)

    def _catch_up(self, assignment: Assignment) -> "ComposerLearner | ProbeLearner":
        """Restores the latest checkpoint that is whole, and computes the epochs after it again."""
        checkpoints = assignment.checkpoints
        scores_only = assignment.purpose != "train"
        plan = self._plan = self._job.plan(self._job.sweep.full_space.config(assignment.config))
        self.training = training = self._new_training(plan, assignment)
        whole = set()
        for epochs in range(len(checkpoints), 0, -1):
            trains_on = not (scores_only and epochs == len(checkpoints))
            if (weights := self._load(checkpoints[epochs - 1], "weights")) is None:
                continue
            whole.add(checkpoints[epochs - 1])
            rest = self._load(checkpoints[epochs - 1], "state") if trains_on else None
            if rest is not None or not trains_on:
                training.restore(plan.stages[epochs - 1], weights, rest)
                break
        missing = len(checkpoints) - training.epochs_done
        self._recomputed += missing
        while training.epochs_done < len(checkpoints):
            self._recompute(training, assignment, whole)
        if missing and scores_only:  # afresh, so that just the weights that were scored are in place
            self._release()
            names = tuple(map(self._current, checkpoints))
            return self._catch_up(dataclasses.replace(assignment, checkpoints=names))
        return training

    def _recompute(
        self, training: "ComposerLearner | ProbeLearner", assignment: Assignment, whole: set[str]
    ) -> None:
        """The next epoch. It gets its old name back only if it gives the old figures."""
        name = assignment.checkpoints[epoch := training.epochs_done]
        recorded = assignment.recorded[epoch] if assignment.recorded else None
        scores, metrics = self._run_epoch(training, (recorded or assignment).microbatch)
        if recorded is not None and not _agree(recorded.rescored or recorded.metrics, metrics):
            if name in whole:  # the weights that earned them are still there
                return
            self._replaced[name] = (f"{assignment.owner}-{digest(name, metrics)[:12]}", metrics)
        if recorded is not None or name not in whole:
            self._save_epoch(training, self._current(name), scores)

    def _current(self, checkpoint: str) -> str:
        return self._replaced[checkpoint][0] if checkpoint in self._replaced else checkpoint

    def _load(self, checkpoint: str, part: Part) -> Any:
        """None, on every rank, if any rank cannot read it."""
        self._writer.wait()
        if self.context.ranks > 1:
            torch.distributed.barrier()  # rank 0 may still be writing it
        try:
            content = read_tree(self._job.folder, checkpoint_file(checkpoint, part))
        except (FileNotFoundError, DamagedFileError):
            content = None
        if self.context.ranks > 1:
            whole = torch.tensor(int(content is not None), device=self.context.numerics.device)
            torch.distributed.all_reduce(whole, torch.distributed.ReduceOp.MIN)
            return content if whole else None
        return content
