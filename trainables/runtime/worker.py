"""Carries out assignments in one process: restores, trains, scores and saves."""

import contextlib
import dataclasses
import gc
import math
import re
import time
import traceback
import uuid
from typing import Any

import torch

from thawtune.spaces.config import Config
from thawtune.spaces.errors import DamagedFileError, StorageError, ThawtuneError
from thawtune.spaces.plan import digest
from thawtune.trainables.backend.cuda_build import why_no_cuda
from thawtune.trainables.cluster.spreading import Helpers
from thawtune.trainables.io.checkpoint_names import Part, checkpoint_file
from thawtune.trainables.io.tensor_files import read_tree
from thawtune.trainables.messages.job import Assignment, Failure, Job, Report
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.learner import Diverged, EpochOutcome, Learner
from thawtune.trainables.methods.method import method_of
from thawtune.trainables.runtime.checkpoint_writer import CheckpointWriter

# NVIDIA's libraries take memory beside PyTorch's allocator, and their errors are plain RuntimeErrors.
_NO_MEMORY = re.compile(
    r"can't allocate memory|out of memory|CU[A-Z]+_\w*ALLOC(ATION)?_FAILED"
    r"|CU(BLAS|DNN)_STATUS_NOT_INITIALIZED"  # no room for a handle
    r"|[Uu]nable to find (a valid cuDNN algorithm|an engine to execute)"  # nor for any workspace
)


def failure_of(error: Exception) -> Failure:
    """Classify an error. Raise it if the process is unusable, so that Ray Tune starts another."""
    if isinstance(error, Diverged):
        return Failure("diverged", str(error))
    if isinstance(error, ThawtuneError):
        return Failure("storage" if isinstance(error, StorageError) else "error", str(error))
    cause = str(error).strip().partition("\n")[0]
    trace = "".join(traceback.format_exception(error))
    message = f"{type(error).__name__}: {cause}"
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or _NO_MEMORY.search(message):
        return Failure("memory", message, trace)
    if "CUDA error" in message:
        raise RuntimeError(cause) from error  # the driver quotes the last line, where CUDA has only advice
    # gloo raises a plain RuntimeError when another rank has gone.
    is_lost = isinstance(error, torch.distributed.DistError) or "/gloo/" in message
    return Failure("lost" if is_lost else "error", message, trace)


def _metrics_agree(recorded: dict[str, float], found: dict[str, float]) -> bool:
    return all(math.isclose(recorded[k], found[k], rel_tol=1e-5) for k in recorded.keys() & found.keys())


def _valid_metrics(outcome: EpochOutcome, assignment: Assignment) -> dict[str, float]:
    """Return the validation metrics. A refit has none, because it has trained on those images."""
    return {} if assignment.with_val else outcome.metrics


def _parts_to_save(learner: Learner, outcome: EpochOutcome, assignment: Assignment) -> dict[Part, Any]:
    parts = learner.checkpoint_parts()
    if not assignment.with_val:
        parts["val"] = outcome.scores
    return parts


class Worker:
    def __init__(self, job: Job, owns_process: bool = True, helpers: Helpers | None = None) -> None:
        self._helpers = helpers
        self._job = job
        self._owns_process = owns_process
        self._context: WorkerContext | None = None
        self._assignment: Assignment | None = None
        self._writer = CheckpointWriter(job.folder)
        self._files: dict[str, int] = {}
        self._pending_files: tuple[str, ...] = ()
        self._replaced: dict[str, tuple[str, dict[str, float]]] = {}
        self._recomputed = 0
        self.learner: Learner | None = None

    @property
    def context(self) -> WorkerContext:
        # Made on first use, so that an error in it is reported like any other.
        if self._context is None:
            self._context = WorkerContext(self._job)
            if self._owns_process:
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
        learner = self.learner
        self.learner = None
        if learner is None:
            return
        learner.close()
        has_cycles = learner.has_reference_cycles
        del learner
        if has_cycles:
            gc.collect()

    def attempt(self) -> Report | Failure:
        """Take one step, and return a failure in place of raising it."""
        try:
            return self.step()
        except Exception as error:
            failure = failure_of(error)
        if failure.kind == "memory" and self._context is not None and self._context.gpu_cache is not None:
            self._context.gpu_cache.disable()
        return failure

    def step(self) -> Report:
        """Train the assignment's next epoch, or restore or score its last checkpoint."""
        assignment = self._assignment
        assert assignment is not None
        began = time.perf_counter()
        self._files = {}
        self._pending_files = ()
        self._replaced = {}
        self._recomputed = 0
        self._follow(assignment)

        learner = self.learner or self._catch_up(assignment)
        if assignment.purpose == "train":
            results = self._train(learner, assignment)
        else:
            results = self._score(learner, assignment)

        numerics = self.context.numerics
        notes = learner.notes()
        if self._job.allocation.gpus and numerics.device == "cpu":
            notes.add(why_no_cuda())
        readers = self.context.readers.values()
        return Report(
            **results,
            **self._plan.summary(learner.epochs_done - 1),
            files=self._files,
            pending=self._pending_files,
            seconds=time.perf_counter() - began,
            recomputed=self._recomputed,
            replaced=self._replaced,
            microbatch=assignment.microbatch,
            numerics=numerics.key,
            precision=numerics.precision,
            reshaped=learner.reshaped,
            keys_read=tuple(sorted(learner.keys_read)),
            notes=tuple(sorted(notes)),
            unreadable={name: why for reader in readers for name, why in reader.unreadable.items()},
        )

    def _follow(self, assignment: Assignment) -> None:
        context = self.context
        context.threads = assignment.threads or context.numerics.threads
        torch.set_num_threads(context.threads)
        context.helpers = None if assignment.threads else self._helpers  # its threads take their cores
        context.until = assignment.until
        if assignment.added is not None:
            catalog = dataclasses.replace(self._job.catalog, added=assignment.added)
            context.job = dataclasses.replace(self._job, catalog=catalog)

    def _train(self, learner: Learner, assignment: Assignment) -> dict[str, Any]:
        """Train and save one epoch. Return its fields of the report."""
        checkpoint = f"{assignment.owner}-{uuid.uuid4().hex[:12]}".lstrip("-")
        outcome = learner.run_epoch(assignment.microbatch)
        self._save(checkpoint, _parts_to_save(learner, outcome, assignment), assignment.writes_behind)
        return {
            "checkpoint": checkpoint,
            "metrics": _valid_metrics(outcome, assignment),
            "train_loss": outcome.train_loss,
            "images_per_second": outcome.images_per_second,
            "findings": outcome.findings,
            "kernel_head": outcome.kernel_head,
            "left_out": outcome.left_out,
        }

    def _score(self, learner: Learner, assignment: Assignment) -> dict[str, Any]:
        """Score the test split, if that is asked for. Return the fields of the report."""
        checkpoint = self._current(assignment.checkpoints[-1])
        metrics: dict[str, float] = {}
        if assignment.purpose == "score" and "test" in self._job.catalog.splits:
            scores, metrics = learner.score_test()
            self._save(checkpoint, {"test": scores})
        return {"checkpoint": checkpoint, "metrics": metrics, "train_loss": None, "images_per_second": None}

    def _save(self, checkpoint: str, parts: dict[Part, Any], in_background: bool = False) -> None:
        if self.context.rank != 0:
            return
        contents = {checkpoint_file(checkpoint, part): content for part, content in parts.items()}
        if in_background:
            self._writer.begin(contents)
            self._pending_files = tuple(contents)
        else:
            self._files |= self._writer.write(contents)

    def _catch_up(self, assignment: Assignment) -> Learner:
        """Restore the latest checkpoint that can be read, and compute the epochs after it again."""
        checkpoints = assignment.checkpoints
        self._plan = self._job.plan(Config.from_flat(assignment.config))
        learner = method_of(self._plan).learner(self.context, assignment)
        self.learner = learner
        with_weights = self._restore_latest(learner, assignment)
        missing = len(checkpoints) - learner.epochs_done
        self._recomputed += missing
        while learner.epochs_done < len(checkpoints):
            self._recompute(learner, assignment, with_weights)
        if missing and assignment.purpose != "train":
            # Start again from the new checkpoint, so that exactly the weights that were scored are in place.
            self._release()
            names = tuple(map(self._current, checkpoints))
            return self._catch_up(dataclasses.replace(assignment, checkpoints=names))
        return learner

    def _restore_latest(self, learner: Learner, assignment: Assignment) -> set[str]:
        """Restore the latest usable checkpoint.

        Return those whose weights were found on the way back to it.
        """
        checkpoints = assignment.checkpoints
        with_weights = set()
        for epochs in range(len(checkpoints), 0, -1):
            checkpoint = checkpoints[epochs - 1]
            weights = self._load(checkpoint, "weights")
            if weights is None:
                continue
            with_weights.add(checkpoint)
            needs_state = assignment.purpose == "train" or epochs < len(checkpoints)
            state = self._load(checkpoint, "state") if needs_state else None
            if state is not None or not needs_state:
                learner.restore(epochs, weights, state)
                break
        return with_weights

    def _recompute(self, learner: Learner, assignment: Assignment, with_weights: set[str]) -> None:
        """Compute the next epoch again. It keeps its checkpoint's name only if its metrics are the same."""
        epoch = learner.epochs_done
        name = assignment.checkpoints[epoch]
        recorded = assignment.recorded[epoch] if assignment.recorded else None
        outcome = learner.run_epoch((recorded or assignment).microbatch)
        if epoch < assignment.inherited:
            return
        metrics = _valid_metrics(outcome, assignment)
        if recorded is not None and not _metrics_agree(recorded.rescored or recorded.metrics, metrics):
            if name in with_weights:  # the weights that earned the recorded metrics are still there
                return
            self._replaced[name] = (f"{assignment.owner}-{digest(name, metrics)[:12]}", metrics)
        if recorded is not None or name not in with_weights:
            self._save(self._current(name), _parts_to_save(learner, outcome, assignment))

    def _current(self, checkpoint: str) -> str:
        return self._replaced[checkpoint][0] if checkpoint in self._replaced else checkpoint

    def _load(self, checkpoint: str, part: Part) -> Any:
        """Read one part of a checkpoint. Every rank gets None if any rank cannot read it."""
        self._writer.wait()
        has_other_ranks = self.context.ranks > 1 and self._plan.config.uses_all_ranks
        if has_other_ranks:
            torch.distributed.barrier()  # rank 0 may still be writing it
        try:
            content = read_tree(self._job.folder, checkpoint_file(checkpoint, part))
        except (FileNotFoundError, DamagedFileError):
            content = None
        if has_other_ranks:
            whole = torch.tensor(int(content is not None), device=self.context.numerics.device)
            torch.distributed.all_reduce(whole, torch.distributed.ReduceOp.MIN)
            return content if whole else None
        return content
