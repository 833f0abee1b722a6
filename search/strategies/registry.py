"""Finds the strategy that a run folder was made with."""

from thawtune.search.store.records import SweepRecord
from thawtune.search.strategies.fit.strategy import FitStrategy
from thawtune.search.strategies.strategy import Strategy
from thawtune.search.strategies.sweep.strategy import SweepStrategy
from thawtune.spaces.sweep import StrategyName

_STRATEGIES: dict[StrategyName, type[Strategy]] = {"sweep": SweepStrategy, "fit": FitStrategy}


def strategy_of(record: SweepRecord) -> type[Strategy]:
    return _STRATEGIES[record.strategy]
