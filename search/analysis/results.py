"""A sweep as its run folder records it. Reading one imports no code that it names."""

import html
import shlex
from typing import TYPE_CHECKING, Any

from thawtune.search.store.records import (
    Epoch,
    Refit,
    SweepRecord,
    Trial,
    ranked,
    seconds_spent,
    why_no_result,
)
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.views import table
from thawtune.spaces.config import Config, Value
from thawtune.spaces.errors import DamagedFileError, InputError, SweepError
from thawtune.spaces.fit_space import searched_space
from thawtune.spaces.space import Space
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.storage import Location

if TYPE_CHECKING:
    import optuna
    import pandas

    from thawtune.search.analysis.verdict import Verdict
    from thawtune.trainables.inference.image_model import ImageModel, ModelCard
    from thawtune.trainables.io.state_dicts import StateDict


class Results:
    """The sweep as it stood when it was loaded."""

    def __init__(self, location: Location, factories: dict[str, Any] | None = None) -> None:
        self.folder = RunFolder(location)
        self.record = self.folder.sweep()
        summary = self.folder.summary()
        self.pace = self.folder.pace()
        self.state, self.message, self.trials = summary.state, summary.message, summary.trials
        self.metric, self.classes = self.record.goal.metric, self.record.classes
        self.factories = factories or {}
        self.is_fit = self.record.is_fit
        refit = self.folder.refit() if self.is_fit else None
        is_the_winners = refit is not None and any(map(refit.is_of, self.top(1)))
        self.latest_refit: Refit | None = refit if is_the_winners else None  # it may be under way
        self.refit: Refit | None = self.latest_refit if refit is not None and refit.is_done else None

    @property
    def sweep(self) -> Sweep:
        return Sweep(**self.record.sweep)

    @property
    def space(self) -> Space:
        """The one that the trials came from."""
        return searched_space(self.sweep, self.record.models) if self.is_fit else self.sweep.full_space

    def top(self, k: int = 5) -> list[Trial]:
        """The best trials, best first. A diverged or failed trial is never among them."""
        if k < 0:
            raise InputError(f"k must be 0 or more; got {k}.")
        return ranked(self.trials)[:k]

    @property
    def best_trial(self) -> Trial:
        for trial in self.top(1):
            return trial
        raise SweepError(why_no_result(self.trials))

    @property
    def best_config(self) -> dict[str, Value]:
        """The winner's config, without the keys that have no effect in it."""
        return dict(self.best_trial.config)

    @property
    def seconds(self) -> float:
        """That the sweep has taken so far, over all resumes."""
        return seconds_spent(self.pace, self.trials)

    @property
    def epochs_trained(self) -> int:
        return sum(not epoch.reused for trial in self.trials for epoch in trial.history)

    @property
    def epochs_reused(self) -> int:
        return sum(epoch.reused for trial in self.trials for epoch in trial.history)

    @property
    def epochs_recomputed(self) -> int:
        """Those that a trial had to train again, because their checkpoints were gone."""
        return sum(epoch.recomputed for trial in self.trials for epoch in trial.history)

    def dataframe(self) -> "pandas.DataFrame":
        """The rows of results.csv."""
        import pandas

        return pandas.DataFrame(map(table.row, self.trials), columns=table.columns(self.trials))

    def study(self) -> "optuna.Study":
        """Every trial under its own number, in memory, for `optuna.visualization`."""
        from thawtune.search.scheduling.study import whole_study

        return whole_study(self.trials, self.space, self.record.goal)

    def verdict(self) -> "Verdict":
        from thawtune.search.analysis.verdict import compare_steps, compare_with_recipes

        return (compare_steps if self.is_fit else compare_with_recipes)(
            self.trials, self.record.goal, self.folder.files
        )

    def best_model(self, refit: bool = True) -> "ImageModel":
        """A fit's refitted model, or else the winner at its best epoch; on the CPU and in eval mode."""
        trial = self.best_trial
        return self.model_of(trial, self.weights(trial, (refit and self.refit) or trial.best))

    def weights(self, trial: Trial, epoch: Epoch | Refit) -> "StateDict":
        from thawtune.trainables.io.tensor_files import read_start, read_tree

        try:
            changed = read_tree(self.folder.files, checkpoint_file(epoch.checkpoint, "weights"))
        except (FileNotFoundError, DamagedFileError):
            raise SweepError(
                f"The weights of {trial.name} are gone or damaged. Load the sweep again if it is running; "
                f"otherwise `thawtune resume {shlex.quote(self.folder.location)}` recomputes the best trials."
            ) from None
        start = read_start(self.folder.files, self.record.models[trial.full_config.backbone].weights_file)
        return dict(start | changed)

    def card(self, trial: Trial) -> "ModelCard":
        from thawtune.search.setup.reopening import followed

        code_folder = followed(self.record.code_folder, self.record, self.folder)
        return model_card(
            self.record, trial.full_config, trial.best.precision, trial.best.reshaped, code_folder
        )

    def model_of(self, trial: Trial, weights: "StateDict") -> "ImageModel":
        from thawtune.trainables.inference.image_model import ImageModel
        from thawtune.trainables.user_code import matched_factories

        return ImageModel(self.card(trial), weights, matched_factories(self.sweep, self.factories))

    def __repr__(self) -> str:
        best = "".join(f", best {self.metric} {trial.best_value:.4f}" for trial in self.top(1))
        return f"<Results of {self.folder.location}: {self.state}, {len(self.trials)} trials{best}>"

    def _repr_html_(self) -> str:
        best = self.top(20)
        tuned = dict.fromkeys(key for trial in best for key in trial.tuned)
        numbers = [trial.trial for trial in best]
        header = ["trial", "status", "epochs", "best_epoch", "best_value", *tuned, "recipe"]
        frame = self.dataframe().set_index("trial", drop=False).reindex(index=numbers, columns=header)
        return f"<p>{html.escape(repr(self)[1:-1])}</p>{frame.to_html(index=False, na_rep='')}"


def model_card(
    record: SweepRecord, config: Config, precision: str, reshaped: bool, code_folder: str | None
) -> "ModelCard":
    from thawtune.trainables.inference.image_model import ModelCard

    info, data = record.models[config.backbone], record.sweep["data"]
    network: dict[str, Any] = {
        "model": info.name,
        "classifier": info.layers.classifier,
        "classes": record.classes,
    }
    inputs = {"image_size": config.image_size or data["image_size"], "fit": info.fit(data["fit"])}
    inputs |= {"mean": info.mean, "std": info.std, "framing": info.framing, "levels": record.levels}
    network |= {"architecture": info.architecture, "epsilon": info.epsilon}
    code = {"code_folder": code_folder, "algorithms": record.sweep["algorithms"] if reshaped else None}
    return ModelCard(**network, **inputs, **code, precision=precision, config=config.flat())
