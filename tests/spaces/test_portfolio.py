import runpy
from pathlib import Path

from thawtune.spaces.portfolio import PORTFOLIO_TYPE, portfolio


def test_the_shipped_portfolio_is_what_the_recorded_trials_give():
    script = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/portfolio.py"))
    assert PORTFOLIO_TYPE.validate_json(script["learnt_portfolio"]()) == portfolio()
