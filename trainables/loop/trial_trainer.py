"""One trial's Composer Trainer, from any finished epoch onward."""

import math
from typing import Any

import torch
from composer import DataSpec, Evaluator, Event, State, Timestamp, Trainer
from composer.utils import reproducibility

from thawtune.spaces.config import Config, TrialConfig
from thawtune.spaces.plan import LrCurve, compile_plan, digest, lr_shares
from thawtune.trainables.algorithms.batch_growth import BatchGrowth
from thawtune.trainables.algorithms.gradual_unfreezing import GradualUnfreezing
from thawtune.trainables.algorithms.head_surgery import HeadSurgery
from thawtune.trainables.cache.trial_inputs import TrialInputs
from thawtune.trainables.data.loader import Loader, microbatches
from thawtune.trainables.inference.scores import Scores
from thawtune.trainables.io.state_dicts import (
    StateDict,
    changed_tensors,
    load_optimizer_state,
    optimizer_state,
)
from thawtune.trainables.loop.epoch_callbacks import Diverged, Scorer, StepMonitor
from thawtune.trainables.loop.extras import Extras
from thawtune.trainables.loop.optimizers import new_optimizer
from thawtune.trainables.loop.stepping import Stepper
from thawtune.trainables.loop.trial_model import TrialModel, class_weights
from thawtune.trainables.models.freezing import layer_of_parameters
from thawtune.trainables.runtime.context import WorkerContext


def epoch_seed(seed: int, epoch: int, rank: int = 0) -> int:
    """What the global generators are seeded with before an epoch, for dropout, new heads and the like."""
    return int(digest(seed, epoch, rank), 16) % 2**31


def _evaluator(label: str, loader: Loader) -> Evaluator:
    whole = DataSpec(loader, split_batch=lambda batch, size: [batch])
    return Evaluator(
        label=label, dataloader=whole, eval_interval=lambda state, event: event == Event.EPOCH_END
    )


class TrialTrainer:
    def __init__(self, context: WorkerContext, config: Config, microbatch: int | None = None) -> None:
        job, numerics = context.job, context.numerics
        self._context, self._config, self._info = context, config, job.models[config.model]
        self.plan = compile_plan(config, job.sweep.epochs, self._info.layers)
        self.config_seen = TrialConfig(config)
        self.network = context.new_network(self._info, self.config_seen)
        reproducibility.seed_all(job.sweep.seed)
        self._extras = Extras.make(context.factories, self.config_seen)
        self.inputs = TrialInputs(context, self._info, self.config_seen, self.network, self._extras)
        self._microbatch = microbatch or -(-config.batch_size // context.ranks)
        self.train_loader = self.inputs.train_loader(config.batch_size)
        self._val = self.inputs.eval_loader("val", self._microbatch)
        weights = class_weights(config.class_weights, job.catalog.counts("train"))
        self._model = TrialModel(self.network, numerics, config.label_smoothing, weights)
        curve = LrCurve(config.lr, config.lr_schedule, config.warmup_epochs, job.sweep.epochs)
        self.watch = StepMonitor(curve, self._at_epoch_start)
        self._scorer = Scorer(self._keep_scored_weights)
        self.scored_weights: StateDict = {}
        self._surgery: HeadSurgery | None = None
        architecture = repr(self.network)
        self.trainer = Trainer(
            model=self._model,
            optimizers=new_optimizer(config, self.network),
            algorithms=[*self._schedule(), *self._extras.algorithms],
            callbacks=[self.watch, self._scorer, *self._extras.callbacks],
            loggers=self._extras.loggers,
            train_dataloader=DataSpec(self.train_loader, split_batch=microbatches),
            eval_dataloader=_evaluator("val", self._val),
            max_duration=f"{job.sweep.epochs}ep",
            device_train_microbatch_size=self._microbatch,
            device="gpu" if numerics.device == "cuda" else "cpu",
            precision=f"amp_{numerics.precision}"
            if numerics.device == "cuda" and numerics.precision != "fp32"
            else "fp32",
            seed=job.sweep.seed,
            run_name=f"thawtune-{self.plan.key[:8]}",
            spin_dataloaders=False,
            progress_bar=False,
        )
        self.stepper = Stepper(self.trainer, job.sweep.epochs)
        self.reshaped = repr(self.network) != architecture
        self._group_parameters()

    def _schedule(self) -> list[Any]:
        config, layers = self._config, self._info.layers
        algorithms: list[Any] = [GradualUnfreezing.planned(config, self.network, layers)]
        if config.head_epoch is not None:
            self._surgery = HeadSurgery(
                config.head_epoch,
                head_mode=config.head_mode,
                head_init=config.head_init,
                classifier=f"module.{layers.classifier}",
            )
            algorithms.insert(0, self._surgery)
        if config.growth_epoch is not None and config.batch_multiplier > 1:
            algorithms.append(BatchGrowth(config.batch_multiplier, config.growth_epoch))
        return algorithms

    def _group_parameters(self) -> None:
        """Only now, because the surgery of Composer's own algorithms needs a single group."""
        shares = lr_shares(self._config, self._info.layers)
        owners = layer_of_parameters(self.network, self._info.layers)
        groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
        for name, parameter in self.network.named_parameters():
            decay = self._config.weight_decay if parameter.dim() > 1 else 0.0  # not for biases and norms
            groups.setdefault((shares.get(owners[name] or "", 1.0), decay), []).append(parameter)
        self.optimizer.param_groups.clear()
        for (share, decay), parameters in groups.items():
            self.optimizer.add_param_group({"params": parameters, "lr_share": share, "weight_decay": decay})

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.trainer.state.optimizers[0]

    @property
    def epochs_done(self) -> int:
        return int(self.trainer.state.timestamp.epoch)

    def _at_epoch_start(self, state: State) -> None:
        replaced = self._config.head_mode == "replace" and self._config.head_epoch == self.epochs_done
        classifier = self.network.get_submodule(self._info.layers.classifier)
        self._extras.follow_plan(state, list(classifier.parameters()) if replaced else [])

    def _keep_scored_weights(self) -> None:
        changed = changed_tensors(self.network.state_dict(), self._context.start(self._info.name))
        # An algorithm such as EMA takes its weights out again after the evaluation.
        copy = bool(self._extras.algorithms or self._extras.callbacks)
        self.scored_weights = {name: tensor.clone() if copy else tensor for name, tensor in changed.items()}

    def run_epoch(self) -> tuple[Scores, dict[str, float]]:
        """Trains and validates the next stage."""
        stage, state, seed = (
            self.plan.stages[self.epochs_done],
            self.trainer.state,
            self._context.job.sweep.seed,
        )
        self._model.shortcuts["eval"] = self.inputs.serve(self._val, "val", stage)
        if stage.training is not None:
            self._model.shortcuts["train"] = self.inputs.serve(self.train_loader, "train", stage)
            self.train_loader.shuffle(seed, stage.epoch, stage.training.sampling)
        reproducibility.seed_all(epoch_seed(seed, stage.epoch, self._context.rank))
        if stage.training is not None:
            self.stepper.fit_epoch()
        else:
            if self._surgery is not None and stage.head is not None:
                reproducibility.seed_all(epoch_seed(seed, stage.epoch))  # no DDP is there to level the ranks
                self._surgery.operate(state)
            state.timestamp = state.timestamp.to_next_epoch()
            self.trainer.eval()
        if self.epochs_done == len(self.plan.stages):
            self.stepper.end()
        scores, metrics = self._scored("val")
        if not math.isfinite(metrics["val_loss"]):
            raise Diverged(f"the validation loss became {metrics['val_loss']} in epoch {stage.epoch}")
        return scores, metrics

    def score_test(self) -> tuple[Scores, dict[str, float]]:
        self._model.shortcuts["eval"] = None
        self.trainer.eval(_evaluator("test", self.inputs.eval_loader("test", self._microbatch)))
        return self._scored("test")

    def _scored(self, split: str) -> tuple[Scores, dict[str, float]]:
        scores, state = self._scorer.scores, self.trainer.state
        assert scores is not None
        own = {name: state.eval_metric_values[name] for name in state.eval_metrics.get(split, ())}
        metrics = {name: float(value) for name, value in own.items() if getattr(value, "ndim", None) == 0}
        metrics = scores.metrics() | {name: value for name, value in metrics.items() if math.isfinite(value)}
        if self._surgery is not None and self._surgery.base_accuracy is not None:
            metrics["base_accuracy"] = self._surgery.base_accuracy
        return scores, {f"{split}_{name}": value for name, value in metrics.items()}

    def resumable_state(self) -> dict[str, Any]:
        """What the next epoch needs beyond `scored_weights`."""
        state, current = self.trainer.state, self.network.state_dict()
        scored = self._context.start(self._info.name) | self.scored_weights
        return {
            "weights": changed_tensors(current, scored)
            if self._extras.algorithms or self._extras.callbacks
            else {},
            "optimizer": optimizer_state(self.network, self.optimizer),
            "progress": {"batch": int(state.timestamp.batch), "sample": int(state.timestamp.sample)},
            "scaler": state.scaler.state_dict() if state.scaler is not None else {},
            "extras": self._extras.state(),
        }

    def restore(self, epochs: int, weights: StateDict, rest: dict[str, Any] | None) -> None:
        """Without `rest`, the trial can be scored but not trained on."""
        state = self.trainer.state
        if self._surgery is not None and self.plan.stages[epochs - 1].head is not None:
            self._surgery.operate(state)
        tensors = self._context.start(self._info.name) | weights | (rest["weights"] if rest else {})
        self.network.load_state_dict({name: tensors[name] for name in self.network.state_dict()})
        state.timestamp = Timestamp(
            epoch=epochs, epoch_in_iteration=epochs, **(rest["progress"] if rest else {})
        )
        if rest is not None:
            load_optimizer_state(self.network, self.optimizer, rest["optimizer"])
            if rest["scaler"] and state.scaler is not None:
                state.scaler.load_state_dict(rest["scaler"])
            self._extras.load(rest["extras"])

    def close(self) -> None:
        self.stepper.close()
