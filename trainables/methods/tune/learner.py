"""The learner that fine-tunes with a Composer Trainer."""

import math
from typing import Any

import torch
from composer import DataSpec, Evaluator, Event, State, Timestamp
from composer.utils import reproducibility

from thawtune.spaces.config import TrialConfig, TunedConfig
from thawtune.spaces.plan import Plan, Stage, digest
from thawtune.spaces.section import as_list
from thawtune.trainables.algorithms.head_surgery import HeadSurgery
from thawtune.trainables.algorithms.layer_freezer import LayerFreezer
from thawtune.trainables.data.loaders.loader import Loader, microbatches
from thawtune.trainables.internals.composer_internals import NonBlockingTrainer
from thawtune.trainables.io import state_dicts
from thawtune.trainables.io.checkpoint_names import Part
from thawtune.trainables.io.state_dicts import StateDict, changed_tensors
from thawtune.trainables.messages.job import Assignment
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.learner import Diverged, EpochOutcome
from thawtune.trainables.methods.probe.feature_reader import FeatureReader, SplitReader, split_reader
from thawtune.trainables.methods.probe.solved_classifier import SolvedClassifier
from thawtune.trainables.methods.tune.epoch_callbacks import ScoreCollector, StepMonitor
from thawtune.trainables.methods.tune.epoch_runner import EpochRunner, composer_device
from thawtune.trainables.methods.tune.extensions import LoggerWatch, UserExtensions
from thawtune.trainables.methods.tune.optimizers import new_optimizer, regroup
from thawtune.trainables.methods.tune.running_average import RunningAverage
from thawtune.trainables.methods.tune.trial_inputs import TrialInputs
from thawtune.trainables.methods.tune.trial_model import TrialModel
from thawtune.trainables.problems.scores import Scores

_EVAL_BATCH = 64


def epoch_seed(seed: int, epoch: int, rank: int = 0) -> int:
    """Return the seed of the global generators for one epoch. It decides dropout and new heads."""
    return int(digest(seed, epoch, rank), 16) % 2**31


def _evaluator(label: str, loader: Loader) -> Evaluator:
    whole = DataSpec(loader, split_batch=lambda batch, size: [batch])
    return Evaluator(label=label, dataloader=whole, eval_interval=lambda _, event: event == Event.EPOCH_END)


class TuneLearner:
    """Trains the stages of a plan with one Composer Trainer, from any finished epoch onward.

    It acts on the stages only, because those are what an epoch's key hashes. The config goes only to the
    user's factories, and the keys that they read are added to the epoch's key.
    """

    has_reference_cycles = True  # within the Trainer

    def __init__(
        self, context: WorkerContext, plan: Plan, tuned: TunedConfig, assignment: Assignment
    ) -> None:
        job = context.job
        input_spec = job.sweep.input_spec(tuned)._replace(with_val=assignment.with_val)
        numerics = context.numerics
        self._context = context
        self._info = job.models[input_spec.backbone.sized_model]
        self._plan = plan
        self._tuned = tuned
        self._microbatch_limit = assignment.microbatch
        first = plan.stages[0]
        self._epochs = len(plan.stages)
        self._stage = first
        config = TrialConfig.of(plan.config)
        self._config = config
        self._input_spec = input_spec
        self.keys_read = config.keys_read
        run_name = f"thawtune-{plan.key[:8]}"
        if input_spec.with_val:
            run_name += "-refit"
        self.network = context.new_network(self._info, config)
        reproducibility.seed_all(plan.seed)
        extensions = UserExtensions.make(context.factories, config)
        self._extensions = extensions
        self._loggers = LoggerWatch(extensions.loggers)
        self.inputs = TrialInputs(
            context,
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
        self.monitor = StepMonitor(self._at_epoch_start)
        self._scorer = ScoreCollector(job.catalog.problem, self._keep_scored_weights)
        self.scored_weights: StateDict = {}
        self._average = RunningAverage(self.network) if tuned.average_weights else None  # as `Plan.start` has
        self._swaps_weights = extensions.may_swap_weights or self._average is not None
        architecture = repr(self.network)
        is_mixed = numerics.device != "cpu" and numerics.precision in ("bf16", "fp16")
        self.trainer = NonBlockingTrainer(
            self.monitor.add_loss,
            logs_loss=bool(extensions.callbacks or extensions.loggers or extensions.algorithms),
            model=self._model,
            optimizers=new_optimizer(first.training, self.network),  # one group, as Composer's surgery needs
            algorithms=[self._freezer, *self._extensions.algorithms],
            callbacks=[self.monitor, *as_list(self._average), self._scorer, *self._extensions.callbacks],
            loggers=self._extensions.loggers,
            train_dataloader=DataSpec(self.train_loader, split_batch=microbatches),
            eval_dataloader=_evaluator("val", self._val),
            max_duration=f"{self._epochs}ep",
            device=composer_device(numerics),
            precision=f"amp_{numerics.precision}" if is_mixed else "fp32",
            seed=plan.seed,
            run_name=run_name,
            spin_dataloaders=False,
            progress_bar=False,
        )
        self.epoch_runner = EpochRunner(self.trainer, self._epochs)
        self.reshaped = repr(self.network) != architecture
        self._apply_stage(first)

    def _apply_stage(self, stage: Stage) -> None:
        """Set the whole training state from the stage, so that doing it twice is harmless."""
        state = self.trainer.state
        settings = stage.training
        context = self._context
        if stage.head is not None and self._surgery is None:
            mode, init, epoch = stage.head
            classifier = f"module.{self._info.layers.classifier}"
            self._surgery = HeadSurgery(epoch, head_mode=mode, head_init=init, classifier=classifier)
            state.algorithms = [self._surgery, *state.algorithms]
        planned = math.ceil(settings.microbatch / context.ranks) if settings else _EVAL_BATCH
        microbatch = self._microbatch_limit or planned
        self.inputs.microbatch = self._microbatch_limit
        self._val.batch_size = min(_EVAL_BATCH, 2 * microbatch) * context.ranks
        if settings is not None:
            if self._stage.training is None:
                state.optimizers = new_optimizer(settings, self.network)
            regroup(self.optimizer, settings, self.network, self._info.layers)
            self.monitor.curve = settings.lr
            self._freezer.trainable = dict(settings.layers)
            self._freezer.update_bn = settings.update_frozen_bn
            if self._average is not None:
                self._average.includes_frozen_statistics = settings.update_frozen_bn
            self._model.loss_function = context.job.catalog.problem.loss_function(
                self.train_loader.reader.split.labels,
                settings.class_weights,
                settings.label_smoothing,
                context.numerics.device,
            )
            self.train_loader.batch_size = settings.batch_size
            self.train_loader.shuffle(self._plan.seed, stage.epoch, settings.sampling)
            state.dataloader_len = len(self.train_loader)
            state.device_train_microbatch_size = microbatch
        self._stage = stage

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.trainer.state.optimizers[0]

    @property
    def epochs_done(self) -> int:
        return int(self.trainer.state.timestamp.epoch)

    def notes(self) -> set[str]:
        # The loggers are closed after the last epoch, so that what goes wrong there is reported too.
        if self._extensions.loggers and self.epochs_done == self._epochs:
            self.close()
        return self.inputs.notes | set(self._loggers.notes())

    def _at_epoch_start(self, state: State) -> None:
        head = self._stage.head
        replaced = head is not None and (head.mode, head.epoch) == ("replace", self._stage.epoch)
        classifier = self.network.get_submodule(self._info.layers.classifier)
        self._extensions.follow_plan(state, list(classifier.parameters()) if replaced else [])
        if replaced and self._average is not None:
            self._average.forget(self._info.layers.classifier)

    def _keep_scored_weights(self) -> None:
        changed = changed_tensors(
            self.network.state_dict(), self._context.initial_weights_on_device(self._info)
        )
        copy = self._swaps_weights
        self.scored_weights = {name: tensor.clone() if copy else tensor for name, tensor in changed.items()}

    def _solve_classifier(self) -> None:
        """Give the classifier the weights of a linear probe, whose features are often in the node cache."""
        context = self._context
        config = self._tuned
        frozen = context.new_network(self._info, self._config).eval()

        def reader(split: str) -> SplitReader:
            return split_reader(context, config, self._input_spec, split, frozen, self._microbatch_limit)

        features = FeatureReader(reader("train"), reader("val") if self._input_spec.with_val else None)
        features.read_classifier_inputs()
        ids, inputs = features.classifier_inputs()
        SolvedClassifier(context, self._info, self.network, features.split, ids, inputs, config.class_weights)

    def _start_solved(self) -> None:
        """Under DDP, the first rank solves the classifier and sends it to the others."""
        if self._context.rank == 0:
            self._solve_classifier()
        layers = self._info.layers
        for name in (layers.classifier, *layers.twins) if self._context.ranks > 1 else ():
            for parameter in self.network.get_submodule(name).parameters():
                torch.distributed.broadcast(parameter.data, 0)

    def run_epoch(self, microbatch: int | None) -> EpochOutcome:
        stage = self._plan.stages[self.epochs_done]
        summary = self._plan.summary(stage.epoch)
        self.trainer.logger.log_metrics({key: summary[key] for key in ("trainable_layers", "batch_size")})
        self._microbatch_limit = microbatch
        if stage.epoch == 0 and self._tuned.start_solved:  # which `Plan.start` hashes
            self._start_solved()
        self._apply_stage(stage)
        state = self.trainer.state
        self._model.shortcuts["eval"] = self.inputs.serve(self._val, "val", stage)
        if stage.training is not None:
            self._model.shortcuts["train"] = self.inputs.serve(self.train_loader, "train", stage)
            reproducibility.seed_all(epoch_seed(self._plan.seed, stage.epoch, self._context.rank))
            self.epoch_runner.fit_epoch()
        else:
            # All ranks get the same seed, because without DDP nothing would bring their new heads into line.
            reproducibility.seed_all(epoch_seed(self._plan.seed, stage.epoch))
            if self._surgery is not None:
                self._surgery.operate(state)
            state.timestamp = state.timestamp.to_next_epoch()
            self.trainer.eval()
        if self.epochs_done == self._epochs:
            self.epoch_runner.end()
        scores, metrics = self._scored("val")
        if not math.isfinite(metrics["val_loss"]):
            raise Diverged(f"the validation loss became {metrics['val_loss']} in epoch {stage.epoch}")
        if stage.training is None:
            return EpochOutcome(scores, metrics)
        monitor = self.monitor
        return EpochOutcome(scores, metrics, monitor.loss, monitor.samples / monitor.seconds)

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

    def checkpoint_parts(self) -> dict[Part, Any]:
        parts: dict[Part, Any] = {"weights": self.scored_weights}
        may_be_continued = self._tuned.lr_schedule == "constant"  # by a longer trial, or by a refit
        if self.epochs_done < self._epochs or may_be_continued:
            parts["state"] = self.resumable_state()
        return parts

    def resumable_state(self) -> dict[str, Any]:
        """Return what the next epoch needs in addition to `scored_weights`."""
        state = self.trainer.state
        current = self.network.state_dict()
        scored = self._context.initial_weights_on_device(self._info) | self.scored_weights
        return {
            "weights": changed_tensors(current, scored) if self._swaps_weights else {},
            "optimizer": state_dicts.optimizer_state(self.network, self.optimizer),
            "progress": {"batch": int(state.timestamp.batch), "sample": int(state.timestamp.sample)},
            "scaler": state.scaler.state_dict() if state.scaler is not None else {},
            "extras": self._extensions.state(),
        }

    def restore(self, epochs: int, weights: StateDict, saved: dict[str, Any] | None) -> None:
        self._apply_stage(self._plan.stages[epochs - 1])
        state = self.trainer.state
        if self._surgery is not None:
            self._surgery.operate(state)
        scored = self._context.initial_weights(self._info) | weights
        tensors = scored | (saved["weights"] if saved else {})
        self.network.load_state_dict({name: tensors[name] for name in self.network.state_dict()})
        if self._average is not None:
            self._average.restore(scored)
        progress = saved["progress"] if saved else {}
        state.timestamp = Timestamp(epoch=epochs, epoch_in_iteration=epochs, **progress)
        if saved is not None:
            state_dicts.load_optimizer_state(self.network, self.optimizer, saved["optimizer"])
            if saved["scaler"] and state.scaler is not None:
                state.scaler.load_state_dict(saved["scaler"])
            self._extensions.load(saved["extras"])

    def close(self) -> None:
        self.epoch_runner.close()
