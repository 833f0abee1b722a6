"""A sweep as its run folder records it. Reading one imports no code that it names."""

import contextlib
import functools
import html
import numbers
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from thawtune.search.store import results_table
from thawtune.search.store.checkpoint_store import KEPT_TRIALS
from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import (
    Epoch,
    Refit,
    Summary,
    SweepRecord,
    Trial,
    seconds_spent,
    why_no_result,
)
from thawtune.search.store.run_folder import RunFolder
from thawtune.spaces.config import DEFAULTS, Config, TunedConfig, Value
from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.errors import DamagedFileError, InputError, SweepError, ThawtuneError, first_few
from thawtune.spaces.scope import scope_of
from thawtune.spaces.space import Space
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.io.checkpoint_names import CHECKPOINTS, checkpoint_file
from thawtune.trainables.io.storage import Location

if TYPE_CHECKING:
    import optuna
    import pandas

    from thawtune.search.analysis.baseline import Baseline
    from thawtune.search.analysis.earlier_comparison import Comparison
    from thawtune.search.evidence.verdict import Verdict
    from thawtune.trainables.inference.image_model import ImageModel
    from thawtune.trainables.inference.model_card import ModelCard
    from thawtune.trainables.inner_layers.known_images import KnownImages, StoredCheck
    from thawtune.trainables.io.state_dicts import StateDict

_WIDTH = 120  # of a line of its repr


class Results:
    """A sweep as it was when it was loaded.

    `trials` lists its trials, and `results[7]` is trial 7. `state` is running, finished or stopped. `metric`
    is what the trials are ranked by, and `classes` has the names of the classes, tags or targets.
    """

    def __init__(self, location: Location, factories: dict[str, Any] | None = None) -> None:
        self.folder = RunFolder(location)
        self.record = self.folder.sweep()
        summary = self.folder.summary()
        self.pace = self.folder.pace()
        self.state = summary.state
        self.message = summary.message
        self.trials = summary.trials
        self.metric = self.record.goal.metric
        self.classes = self.record.classes
        self.factories = factories or {}
        refit = self.folder.refit()
        is_the_winners = refit is not None and any(map(refit.is_of, self.top(1)))
        self.latest_refit: Refit | None = refit if is_the_winners else None  # it may be under way
        self.refit: Refit | None = self.latest_refit if refit is not None and refit.is_done else None

    def __len__(self) -> int:
        return len(self.trials)

    def __bool__(self) -> bool:
        return True  # also before its first trial

    def __iter__(self) -> Iterator[Trial]:
        return iter(self.trials)

    def __getitem__(self, number: int) -> Trial:
        if isinstance(number, numbers.Integral) and not isinstance(number, bool):
            for trial in self.trials:
                if trial.trial == number:
                    return trial
        known = f"trials 0 to {self.trials[-1].trial}" if self.trials else "none yet"
        raise IndexError(f"There is no trial {number!r}. The sweep has {known}.")

    def scored_trial(self, number: int | None) -> Trial:
        """Return the trial with this number, or the winner if none is given."""
        try:
            trial = self.best_trial if number is None else self[number]
        except IndexError as error:
            raise InputError(str(error)) from None
        if not trial.history:
            raise InputError(f"{trial.name.capitalize()} has finished no epoch; it is {trial.status}.")
        return trial

    @property
    def sweep(self) -> Sweep:
        return Sweep(**self.record.sweep)

    @property
    def space(self) -> Space:
        """The space that the trials came from."""
        return scope_of(self.sweep).space(info.sized_model for info in self.record.models)

    def top(self, k: int = 5) -> list[Trial]:
        """Return the best trials, best first. A diverged or failed trial is never among them."""
        if k < 0:
            raise InputError(f"k must be 0 or more; got {k}.")
        return ranked(self.trials)[:k]

    @property
    def best_trial(self) -> Trial:
        """The winner. It raises a SweepError if no trial has a score."""
        best = self.top(1)
        if not best:
            raise SweepError(why_no_result(self.trials))
        return best[0]

    @property
    def best_config(self) -> dict[str, Value]:
        """The winner's value for every key of the space, and for each other key that has an effect.

        A fit's probe has only the keys that have an effect.
        """
        winner = self.best_trial
        return dict(winner.config) if winner.role == "probe" else winner.config | self.swept_config(winner)

    def swept_config(self, trial: Trial) -> dict[str, Value]:
        """Return the trial's value for every key of the space.

        A recipe's values may lie outside the space.
        """
        sweep = self.sweep
        config = trial.full_config
        input_spec = sweep.input_spec(config)
        inherited: dict[str, Value] = {
            "image_size": input_spec.backbone.image_size,
            "fit": input_spec.backbone.resize_mode,
            "augment": sweep.data.augment if isinstance(config, TunedConfig) else "none",
            "flips": input_spec.augmentation.flips,
        }
        values = DEFAULTS | inherited | {"train_epochs": config.length(sweep.epochs)} | trial.drawn
        return {key: values[key] for key in self.space.domains}

    @property
    def best_searched(self) -> Trial | None:
        """The best trial from the sweep's own space, as opposed to a recipe or a fit's probe."""
        return next((trial for trial in ranked(self.trials) if trial.role == "searched"), None)

    @property
    def owes_refit(self) -> bool:
        return self.sweep.search.refit and self.refit is None and bool(self.top(1))

    def baseline(self, trial: int | None = None) -> "Baseline | None":
        """Return the score of ignoring the image, beside the winner's or a trial's.

        That is always giving one answer, or guessing at random where that scores higher.
        Return None if that trial's scores are gone.
        """
        from thawtune.search.analysis.baseline import baseline_of

        rivals = max(1, self.epochs_trained)
        return baseline_of(self.scored_trial(trial), self.record.problem, self.folder.files, rivals)

    @property
    def seconds(self) -> float:
        """The time that the sweep has taken so far, over all resumes."""
        return seconds_spent(self.pace, self.trials)

    @property
    def epochs_trained(self) -> int:
        """The number of epochs that were trained, and not shared with another trial."""
        return sum(not epoch.reused for trial in self.trials for epoch in trial.history)

    @property
    def epochs_reused(self) -> int:
        """The number of epochs that trials took over from other trials or earlier run folders."""
        return sum(epoch.reused for trial in self.trials for epoch in trial.history)

    @property
    def epochs_recomputed(self) -> int:
        """The number of epochs that were trained again because their checkpoints were gone."""
        return sum(epoch.recomputed for trial in self.trials for epoch in trial.history)

    def dataframe(self) -> "pandas.DataFrame":
        """Return the rows of results.csv."""
        import pandas

        return pandas.DataFrame(
            map(results_table.row, self.trials), columns=results_table.columns(self.trials)
        )

    def epoch_dataframe(self) -> "pandas.DataFrame":
        """Return a row for each epoch of each trial."""
        import pandas

        rows = [row for trial in self.trials for row in results_table.epoch_rows(trial)]
        return pandas.DataFrame(rows, columns=None if rows else ["trial", "epoch", self.metric])

    def errors(self, trial: int | None = None) -> list[dict[str, Any]]:
        """Return the winner's or a trial's wrong validation images, the worst first."""
        from thawtune.search.analysis.wrong_images import wrong_images

        return wrong_images(self.folder, self.record, self.scored_trial(trial))

    def study(self) -> "optuna.Study":
        """Return an Optuna study in memory, for `optuna.visualization`. Each trial keeps its number."""
        from thawtune.search.strategies.study import whole_study

        return whole_study(self.trials, self.space, self.record.goal)

    def verdict(self) -> "Verdict":
        """Return how the search compares with the recipes, or what each step of a fit gained."""
        from thawtune.search.strategies.registry import strategy_of

        summary = Summary(state=self.state, message=self.message, trials=self.trials)
        return strategy_of(self.record).verdict(self.record, summary, self.refit, self.folder.files)

    def effects(self) -> "pandas.DataFrame":
        """Return by how many `points` each searched key moved the score, with a 95% `margin`.

        The index has the keys. An effect within its margin cannot be told from noise. A point is 0.01 of a
        metric such as accuracy or R2, and the metric's own unit for a loss, an error or a metric of yours.
        """
        import pandas

        from thawtune.search.analysis.effects import key_effects

        found = key_effects(self.trials, self.sweep.epochs)
        columns = ["key", "points", "margin", "best", "worst"]
        return pandas.DataFrame(found, columns=columns).set_index("key")

    def against_earlier(self) -> "Comparison | None":
        """Compare the new model with the export of `start_from`, on images that neither has learnt from.

        Return None if there was no such export, or the scores are gone.
        """
        from thawtune.search.analysis.earlier_comparison import compare_with_earlier

        return compare_with_earlier(self.folder.files, self.record, self.best_trial, self.refit)

    def best_model(self, refit: bool = True) -> "ImageModel":
        """Return a fit's refitted model, or else the winner at its best epoch.

        It is on the CPU, in eval mode.
        """
        trial = self.best_trial
        refitted = self.refit if refit else None
        return self.model_of(trial, self.weights(trial, refitted or trial.best), refitted, tells_unknown=True)

    def model(self, trial: int) -> "ImageModel":
        """Return the model of any trial whose weights are kept, at its best epoch."""
        found = self.scored_trial(trial)
        return self.model_of(found, self.weights(found, found.best), tells_unknown=True)

    def kept_trials(self) -> list[int]:
        """Return the numbers of the trials whose best weights are kept, best first."""
        files = {f"{CHECKPOINTS}/{name}" for name in self.folder.files.sizes(CHECKPOINTS)}
        return [
            t.trial for t in ranked(self.trials) if checkpoint_file(t.best.checkpoint, "weights") in files
        ]

    def weights(self, trial: Trial, epoch: Epoch | Refit) -> "StateDict":
        from thawtune.trainables.io.tensor_files import read_tree
        from thawtune.trainables.models.stored_weights import read_initial_weights

        try:
            changed = read_tree(self.folder.files, checkpoint_file(epoch.checkpoint, "weights"))
        except (FileNotFoundError, DamagedFileError):
            raise SweepError(
                f"The weights of {trial.name} are gone or damaged. {self._remedy(trial)}"
            ) from None
        start = read_initial_weights(self.folder.files, self.record.model_info(trial.full_config))
        return dict(start | changed)

    def _remedy(self, trial: Trial) -> str:
        if trial in self.top(KEPT_TRIALS):
            resume = f"thawtune resume {shlex.quote(self.folder.location)}"
            return f"Load the sweep again if it is running; otherwise `{resume}` recomputes the best trials."
        return (
            f"Within budgets.checkpoints, the sweep has kept those of trial "
            f"{first_few(self.kept_trials(), 12)}."
        )

    def card(self, trial: Trial, refit: Refit | None = None) -> "ModelCard":
        code_folder = self.folder.resolve_moved_path(self.record.code_folder, self.record)
        precision = (refit or trial.best).precision
        reshaped = trial.best.reshaped
        return model_card(self.record, trial.full_config, precision, reshaped, code_folder, refit is not None)

    def model_of(
        self, trial: Trial, weights: "StateDict", refit: Refit | None = None, tells_unknown: bool = False
    ) -> "ImageModel":
        """`tells_unknown` is for the weights of the refit, or else of the trial's best epoch."""
        from thawtune.search.store.image_list import stored_seen_images
        from thawtune.trainables.inference.image_model import ImageModel
        from thawtune.trainables.user_code import matched_factories

        factories = matched_factories(self.sweep, self.factories)
        seen = functools.partial(stored_seen_images, self.folder.files, self.record, trial, refit)
        check = functools.partial(self._unknown_check, trial, refit) if tells_unknown else None
        return ImageModel(self.card(trial, refit), weights, factories, seen, check)

    def _unknown_check(self, trial: Trial, refit: Refit | None) -> "StoredCheck | None":
        from thawtune.search.store.image_list import stored_groups

        with contextlib.suppress(ThawtuneError):  # the data or the weights are gone
            known = self.known_images(trial, self.weights(trial, refit or trial.best), refit)
            return known.check(groups=stored_groups(self.folder.files, "val"))
        return None

    def known_images(self, trial: Trial, weights: "StateDict", refit: Refit | None) -> "KnownImages":
        """Return a summary of the training images as these weights see them. It may need the data."""
        from thawtune.search.analysis.sweep_images import SweepImages
        from thawtune.search.analysis.unknown_images import computed_known_images, stored_known_images
        from thawtune.trainables.inner_layers.stored_head import has_kernel_head

        config = trial.full_config
        stored = stored_known_images(self.folder.files, (refit or trial.best).checkpoint)
        if stored is not None and has_kernel_head(weights):
            return stored
        is_tuned_refit = refit is not None and isinstance(config, TunedConfig)
        return computed_known_images(
            functools.partial(self.model_of, trial, weights, refit),
            functools.partial(self.model, trial.trial) if is_tuned_refit else None,
            self.record.model_info(config).layers,
            SweepImages(self.folder, self.record),
        )

    @property
    def _headline(self) -> str:
        best = "".join(f", best {self.metric} {trial.best_value:.4f}" for trial in self.top(1))
        return f"Results of {self.folder.location}: {self.state}, {len(self.trials)} trials{best}"

    def __repr__(self) -> str:
        best = [
            f"  trial {t.trial}: {t.best_value:.4f}  {results_table.settings_text(t)}".rstrip()
            for t in self.top(3)
        ]
        refit = (
            [f"  trial {self.refit.trial} was refitted on {self.refit.images:,} images"] if self.refit else []
        )
        lines = (line if len(line) <= _WIDTH else f"{line[: _WIDTH - 3]}..." for line in best + refit)
        return "<" + "\n".join([self._headline, *lines]) + ">"

    def _repr_html_(self) -> str:
        best = self.top(20)
        tuned = dict.fromkeys(key for trial in best for key in trial.tuned)
        shown = [trial.trial for trial in best]
        header = ["trial", "status", "epochs", "best_epoch", "best_value", *tuned, "recipe"]
        frame = self.dataframe().set_index("trial", drop=False).reindex(index=shown, columns=header)
        return f"<p>{html.escape(self._headline)}</p>{frame.to_html(index=False, na_rep='')}"


def model_card(
    record: SweepRecord,
    config: Config,
    precision: str,
    reshaped: bool,
    code_folder: str | None,
    refitted: bool = False,
) -> "ModelCard":
    from thawtune.trainables.inference.model_card import ModelCard, TrainingData

    info = record.model_info(config)
    data = record.sweep["data"]
    network: dict[str, Any] = {
        "model": info.name,
        "classifier": info.layers.classifier,
        "problem": record.problem,
        "scaling": record.problem.scaling,
    }
    view = info.view(record.backbone(config).resize_mode)
    inputs = {"image_size": view.side, "fit": view.fit, "resize": view.resize}
    inputs |= {"mean": info.mean, "std": info.std, "bgr": info.bgr}
    inputs |= {"levels": record.levels, "pages": record.pages, "rules": record.decoding_rules}
    network |= {"architecture": info.architecture, "truncated_to": info.truncated_to, "epsilon": info.epsilon}
    code = {"code_folder": code_folder, "algorithms": record.sweep["algorithms"] if reshaped else None}
    seen = TrainingData(
        path=data["path"],
        splits=record.image_hashes,
        precision=precision,
        refitted=refitted,
        largest_size=scope_of(Sweep(**record.sweep)).largest_size()
        if record.rules >= DataVersion.V3
        else data["image_size"],
    )
    numerics = {"precision": precision, "own_convolutions": record.sweep.get("own_convolutions", True)}
    return ModelCard(**network, **inputs, **code, **numerics, config=config.factory_values(), seen=seen)
