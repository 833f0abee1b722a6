"""One trial's Composer Trainer, from any finished epoch onward."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from composer import DataSpec, Evaluator, Event, State, Timestamp
from composer.utils import reproducibility

from thawtune.spaces.config import TrialConfig
from thawtune.spaces.plan import InputSpec, Stage, digest
from thawtune.trainables.algorithms.head_surgery import HeadSurgery
from thawtune.trainables.algorithms.layer_freezer import LayerFreezer
from thawtune.trainables.data.loaders.loader import Loader, microbatches
from thawtune.trainables.io import state_dicts
from thawtune.trainables.io.state_dicts import StateDict, changed_tensors
from thawtune.trainables.learners.composer_device import QueueingTrainer, composer_device
from thawtune.trainables.learners.context import WorkerContext
from thawtune.trainables.learners.epoch_callbacks import Scorer, StepMonitor
from thawtune.trainables.learners.epoch_runner import EpochRunner
from thawtune.trainables.learners.extensions import UserExtensions
from thawtune.trainables.learners.logger_watch import LoggerWatch
from thawtune.trainables.learners.loss import Diverged, class_weights
from thawtune.trainables.learners.optimizers import new_optimizer, regroup
from thawtune.trainables.learners.trial_inputs import TrialInputs
from thawtune.trainables.learners.trial_model import TrialModel
from thawtune.trainables.problems.class_scores import Scores

_EVAL_BATCH = 64


def epoch_seed(seed: int, epoch: int, rank: int = 0) -> int:
    """What the global generators are seeded with before an epoch, for dropout, new heads and the like."""
    return int(digest(seed, epoch, rank), 16) % 2**31


def _evaluator(label: str, loader: Loader) -> Evaluator:
    whole = DataSpec(loader, split_batch=lambda batch, size: [batch])
    return Evaluator(label=label, dataloader=whole, eval_interval=lambda _, event: event == Event.EPOCH_END)


class ComposerLearner:
    """It is given stages, never the config: what it acts on is what an epoch's key hashes.

    `config` is only handed on to the user's factories, and the keys that they read join the epoch's key.
    So does `microbatch`, the limit after running out of memory.
    """

    def __init__(
        self,
        context: WorkerContext,
        backbone: str,
        input_spec: InputSpec,
        config: TrialConfig,
        stages: Sequence[Stage],
        microbatch: int | None,
        name: str,
    ) -> None:
        job = context.job
        numerics = context.numerics
        self._context = context
        self._info = job.models[backbone]
        self.limit = microbatch
        first = stages[0]
        self._epochs = len(stages)
        self._stage = first
        self.keys_read = config.keys_read
        self.network = context.new_network(self._info, config, input_spec.image_size)
        reproducibility.seed_all(job.sweep.seed)
        self._extensions = extensions = UserExtensions.make(context.factories, config)
        self._loggers = LoggerWatch(extensions.loggers)
        self.inputs = TrialInputs(
            context,
            backbone,
            input_spec,
            config,
            self.network,
            extensions.transform,
            extensions.cache_breakers,
            has_callbacks=bool(extensions.callbacks),
        )
        self.train_loader = self.inputs.loader("train")
        self._val = self.inputs.loader("val")
        self._model = TrialModel(self.network, numerics)
        self._freezer = LayerFreezer(self.network, self._info.layers)
        self._surgery: HeadSurgery | None = None
        self.watch = StepMonitor(self._at_epoch_start)
        self._scorer = Scorer(self._keep_scored_weights)
        self.scored_weights: StateDict = {}
        architecture = repr(self.network)
        is_mixed = numerics.device != "cpu" and numerics.precision in ("bf16", "fp16")
        self.trainer = QueueingTrainer(
            self.watch.add_loss,
            logs_loss=bool(extensions.callbacks or extensions.loggers or extensions.algorithms),
            model=self._model,
            optimizers=new_optimizer(first.training, self.network),  # one group, as Composer's surgery needs
            algorithms=[self._freezer, *self._extensions.algorithms],
            callbacks=[self.watch, self._scorer, *self._extensions.callbacks],
            loggers=self._extensions.loggers,
            train_dataloader=DataSpec(self.train_loader, split_batch=microbatches),
            eval_dataloader=_evaluator("val", self._val),
            max_duration=f"{self._epochs}ep",
            device=composer_device(numerics),
            precision=f"amp_{numerics.precision}" if is_mixed else "fp32",
            seed=job.sweep.seed,
            run_name=name,
            spin_dataloaders=False,
            progress_bar=False,
        )
        self.epoch_runner = EpochRunner(self.trainer, self._epochs)
        self.reshaped = repr(self.network) != architecture
        self._follow(first)

    def _follow(self, stage: Stage) -> None:
        """Sets up everything from the stage, so that doing it twice is harmless."""
        state = self.trainer.state
        settings = stage.training
        context = self._context
        if stage.head is not None and self._surgery is None:
            mode, init, epoch = stage.head
            classifier = f"module.{self._info.layers.classifier}"
            self._surgery = HeadSurgery(epoch, head_mode=mode, head_init=init, classifier=classifier)
            state.algorithms = [self._surgery, *state.algorithms]
        microbatch = self.limit or (-(-settings.microbatch // context.ranks) if settings else _EVAL_BATCH)
        self.inputs.microbatch = self.limit
        self._val.batch_size = min(_EVAL_BATCH, 2 * microbatch) * context.ranks
        if settings is not None:
            if self._stage.training is None:
                state.optimizers = new_optimizer(settings, self.network)
            regroup(self.optimizer, settings, self.network, self._info.layers)
            self.watch.curve = settings.lr
            self._freezer.trainable = dict(settings.layers)
            self._freezer.update_bn = settings.update_frozen_bn
            counts = np.bincount(
                self.train_loader.reader.split.labels, minlength=len(context.job.catalog.classes)
            )
            weight = class_weights(settings.class_weights, counts, context.numerics.device)
            self._model.loss_settings = {"weight": weight, "label_smoothing": settings.label_smoothing}
            self.train_loader.batch_size = settings.batch_size
            self.train_loader.shuffle(context.job.sweep.seed, stage.epoch, settings.sampling)
            state.dataloader_len = len(self.train_loader)
            state.device_train_microbatch_size = microbatch
        self._stage = stage

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.trainer.state.optimizers[0]

    @property
    def epochs_done(self) -> int:
        return int(self.trainer.state.timestamp.epoch)

    @property
    def pace(self) -> tuple[float, float]:
        """The last epoch's training loss and images a second."""
        return self.watch.loss, self.watch.samples / self.watch.seconds

    def log(self, metrics: dict[str, Any]) -> None:
        self.trainer.logger.log_metrics(metrics)

    def logger_notes(self) -> list[str]:
        """After the last epoch, they include what goes wrong as the loggers are closed."""
        if self._extensions.loggers and self.epochs_done == self._epochs:
            self.close()
        return self._loggers.notes()

    def _at_epoch_start(self, state: State) -> None:
        head = self._stage.head
        replaced = head is not None and (head.mode, head.epoch) == ("replace", self._stage.epoch)
        classifier = self.network.get_submodule(self._info.layers.classifier)
        self._extensions.follow_plan(state, list(classifier.parameters()) if replaced else [])

    def _keep_scored_weights(self) -> None:
        changed = changed_tensors(self.network.state_dict(), self._context.start_on_device(self._info))
        copy = self._extensions.may_swap_weights
        self.scored_weights = {name: tensor.clone() if copy else tensor for name, tensor in changed.items()}

    def run_epoch(self, stage: Stage) -> tuple[Scores, dict[str, float]]:
        """Trains and validates the next stage."""
        self._follow(stage)
        state = self.trainer.state
        sweep = self._context.job.sweep
        self._model.shortcuts["eval"] = self.inputs.serve(self._val, "val", stage)
        if stage.training is not None:
            self._model.shortcuts["train"] = self.inputs.serve(self.train_loader, "train", stage)
            reproducibility.seed_all(epoch_seed(sweep.seed, stage.epoch, self._context.rank))
            self.epoch_runner.fit_epoch()
        else:
            reproducibility.seed_all(epoch_seed(sweep.seed, stage.epoch))  # no DDP levels the ranks here
            if self._surgery is not None:
                self._surgery.operate(state)
            state.timestamp = state.timestamp.to_next_epoch()
            self.trainer.eval()
        if self.epochs_done == self._epochs:
            self.epoch_runner.end()
        scores, metrics = self._scored("val")
        if not math.isfinite(metrics["val_loss"]):
            raise Diverged(f"the validation loss became {metrics['val_loss']} in epoch {stage.epoch}")
        return scores, metrics

    def score_test(self) -> tuple[Scores, dict[str, float]]:
        self._model.shortcuts["eval"] = None
        self.trainer.eval(_evaluator("test", self.inputs.loader("test", self._val.batch_size)))
        return self._scored("test")

    def _scored(self, split: str) -> tuple[Scores, dict[str, float]]:
        scores = self._scorer.scores
        state = self.trainer.state
        assert scores is not None
        own = {name: state.eval_metric_values[name] for name in state.eval_metrics.get(split, ())}
        metrics = {name: float(value) for name, value in own.items() if getattr(value, "ndim", None) == 0}
        metrics = scores.metrics() | {name: value for name, value in metrics.items() if math.isfinite(value)}
        if self._surgery is not None and self._surgery.base_accuracy is not None:
            metrics["base_accuracy"] = self._surgery.base_accuracy
        return scores, {f"{split}_{name}": value for name, value in metrics.items()}

    def resumable_state(self) -> dict[str, Any]:
        """What the next epoch needs beyond `scored_weights`."""
        state = self.trainer.state
        current = self.network.state_dict()
        scored = self._context.start_on_device(self._info) | self.scored_weights
        return {
            "weights": changed_tensors(current, scored) if self._extensions.may_swap_weights else {},
            "optimizer": state_dicts.optimizer_state(self.network, self.optimizer),
            "progress": {"batch": int(state.timestamp.batch), "sample": int(state.timestamp.sample)},
            "scaler": state.scaler.state_dict() if state.scaler is not None else {},
            "extras": self._extensions.state(),
        }

    def restore(self, stage: Stage, weights: StateDict, rest: dict[str, Any] | None) -> None:
        """To the end of this stage. Without `rest`, the trial can be scored but not trained on."""
        self._follow(stage)
        state = self.trainer.state
        epochs = stage.epoch + 1
        if self._surgery is not None:
            self._surgery.operate(state)
        tensors = self._context.start(self._info) | weights | (rest["weights"] if rest else {})
        self.network.load_state_dict({name: tensors[name] for name in self.network.state_dict()})
        progress = rest["progress"] if rest else {}
        state.timestamp = Timestamp(epoch=epochs, epoch_in_iteration=epochs, **progress)
        if rest is not None:
            state_dicts.load_optimizer_state(self.network, self.optimizer, rest["optimizer"])
            if rest["scaler"] and state.scaler is not None:
                state.scaler.load_state_dict(rest["scaler"])
            self._extensions.load(rest["extras"])

    def close(self) -> None:
        self.epoch_runner.close()
