"""What a fit grants the search among tuned trials: its time, and the models on which tuning may gain."""

import math

from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import Trial
from thawtune.search.strategies.fit.standings import Standings, error_of
from thawtune.search.strategies.symmetries import harmless_flips
from thawtune.search.strategies.tuning.rounds import RUNGS, WINNER_SHARE, Rounds, Terms
from thawtune.search.strategies.tuning.trunks import Sizing, TrunkConfigs, first_sizes

# A model is tuned further if its expected error is at most this many times that of the best trial.
_MAY_CATCH_UP = 1.25
# The cheapest model's recipe is not judged before it has had this many images or epochs, whichever is less.
_IMAGES_TO_SHOW = 6000
_EPOCHS_TO_SHOW = 10


def asks_for_a_search(standings: Standings) -> bool:
    """Return whether the user has asked for a search, by a number of trials or by a key to vary."""
    varied = standings.pins.tuned.keys() - {"model", "image_size", "fit"}
    return standings.job.sweep.search.trials is not None or bool(varied)


def tuning_gains_nothing(standings: Standings) -> bool:
    """Return whether a model has been tuned, and a probe is still the winner."""
    order = ranked(standings.trials)
    has_tuned = any(trial.role != "probe" for trial in order)
    return has_tuned and order[0].role == "probe" and not asks_for_a_search(standings)


def _starts_solved(standings: Standings, model: str) -> bool:
    return not standings.job.models[standings.sizes[model][0]].layers.has_batch_norm


def _winner_seconds(standings: Standings) -> float:
    return WINNER_SHARE * standings.time_budget.tuning_seconds


def _expected_error(trial: Trial) -> float:
    """Return the error after twice the epochs, if it falls by the same factor as in the last doubling."""
    error = error_of(trial)
    if not trial.is_open:
        return error
    earlier = error_of(trial.changed(history=trial.history[: math.ceil(trial.epochs / 2)]))
    return error * error / earlier if earlier > error else error


def _has_yet_to_show(standings: Standings, recipe: Trial, is_cheapest: bool) -> bool:
    """A recipe is judged from its second rung on. The first epochs say little, however long they take."""
    if recipe.is_cut_short and recipe.seconds < RUNGS[-1] * _winner_seconds(standings):
        return True
    images = standings.job.catalog.training_count(recipe.full_config.train_limit)
    second_rung = round(RUNGS[-1] * len(standings.costs.plan_of(recipe).stages))  # of a short plan
    fewest_epochs = min(_EPOCHS_TO_SHOW, _IMAGES_TO_SHOW / images, second_rung) if is_cheapest else 1
    return recipe.is_open and recipe.epochs < fewest_epochs


def _may_gain(standings: Standings, model: str, tuned: list[Trial]) -> bool:
    """`tuned` has the model's tuned trials, of which the first is its best recipe."""
    if asks_for_a_search(standings):
        return True
    is_cheapest = model == standings.smallest_sizes[0].model
    if _has_yet_to_show(standings, tuned[0], is_cheapest):
        return is_cheapest
    if not (scored := ranked(tuned)):
        return False
    best = min(scored, key=error_of)
    leader = standings.by_error[0]
    if _starts_solved(standings, model):  # and so it has most of its accuracy from the start
        return best.trial == leader.trial
    return min(map(_expected_error, scored)) <= standings.allowed_error(leader, _MAY_CATCH_UP)


def _models_to_tune(standings: Standings) -> list[str]:
    by_model: dict[str, list[Trial]] = {}
    for trial in standings.comparable:
        if trial.is_trunk or trial.branch is not None:
            by_model.setdefault(standings.config_of(trial).model, []).append(trial)
    return [model for model, tuned in by_model.items() if _may_gain(standings, model, tuned)]


def rounds_of_fit(standings: Standings) -> Rounds:
    time_budget = standings.time_budget
    winner_seconds = _winner_seconds(standings)
    flips = harmless_flips(standings.trials, len(standings.job.catalog.splits["val"])) or "none"
    # A model that starts from its probe can beat that probe only at the same size.
    least_sizes = {
        model: sized.image_size
        for model in standings.sizes
        for sized in standings.probed_sizes(model)[:1]
        if _starts_solved(standings, model)
    }
    refit_seconds = (time_budget.budget - time_budget.tuning_seconds) * time_budget.compute.last_speed_up
    sizing = Sizing(winner_seconds, refit_seconds, least_sizes, first_sizes(standings.trials))
    trunks = [standings.costs.plan_of(trial) for trial in standings.by_error if trial.is_trunk]
    terms = Terms(
        costs=standings.costs,
        configs=TrunkConfigs(standings.costs, sizing, flips, standings.shared_keys),
        models=_models_to_tune(standings),
        trials=standings.comparable,
        winner_seconds=winner_seconds,
        seconds_left=time_budget.tuning_seconds_left(trunks[0] if trunks else None),
    )
    return Rounds(terms, standings.records)
