"""Finds the strategy of a new sweep, or that with which a run folder was made."""

from thawtune.search.store.records import SweepRecord
from thawtune.search.strategies.fit.strategy import FitStrategy
from thawtune.search.strategies.portfolio.strategy import PortfolioStrategy
from thawtune.search.strategies.strategy import Strategy
from thawtune.search.strategies.sweep.strategy import SweepStrategy


def strategy_of_run(algorithm: str) -> type[SweepStrategy]:
    return PortfolioStrategy if algorithm == "portfolio" else SweepStrategy


def strategy_of(record: SweepRecord) -> type[Strategy]:
    return FitStrategy if record.strategy == "fit" else strategy_of_run(record.algorithm)
