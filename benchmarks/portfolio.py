"""Ranks the candidate recipes from their recorded curves, and judges the ranking on other tasks.

    python benchmarks/portfolio.py [--write]

It reads benchmarks/recipes, which record_recipes.py fills. With --write, it writes spaces/portfolio.json.
An error is given as a ratio to that of the first recipe, and a mean of ratios is geometric.
Each line of output is JSON.
"""

import argparse
import itertools
import json
import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from thawtune.spaces.portfolio import PORTFOLIO_TYPE

RECORDS = Path(__file__).with_name("recipes")
PORTFOLIO = Path(__file__).parents[1] / "spaces" / "portfolio.json"
# A recipe joins the portfolio if it lowers the mean of the lowest errors by at least this share.
LEAST_GAIN = 0.001
# It is added to each error, so that a task with hardly any errors does not decide the ranking.
ERROR_FLOOR = 0.01
FINAL_SHARE = 0.25  # a final error is the mean over this last share of the time, which is less noisy


class Point(NamedTuple):
    seconds: float
    accuracy: float
    loss: float


Task = dict[str, list[Point]]  # by recipe
RUNGS = ((1 / 18, 1 / 6), (1 / 9, 1 / 3), (1 / 6, 1 / 2), (1 / 3, 1 / 2))
TRUNKS = (2, 3, 4, 6, 8)


def read_tasks(family: str, names: Sequence[str]) -> dict[str, Task]:
    records = {file.stem: json.loads(file.read_text()) for file in sorted((RECORDS / family).glob("*.json"))}
    return {
        task: {name: [Point(*point) for point in record[name]] for name in names}
        for task, record in records.items()
        if record.keys() >= set(names)
    }


def seconds_of(task: Task) -> float:
    return min(curve[-1].seconds for curve in task.values())


def until(task: Task, name: str, share: float) -> list[Point]:
    """Return a curve up to the epoch that ends nearest to this share of the time."""
    curve = task[name]
    nearest = min(curve, key=lambda point: abs(point.seconds - share * seconds_of(task)))
    return curve[: curve.index(nearest) + 1]


def final_error(task: Task, name: str) -> float:
    first = len(until(task, name, 1 - FINAL_SHARE)) - 1
    return ERROR_FLOOR + 1 - statistics.mean(point.accuracy for point in until(task, name, 1)[first:])


def lowest_error(tasks: Iterable[Task], names: Sequence[str]) -> float:
    return statistics.geometric_mean(min(final_error(task, name) for name in names) for task in tasks)


def ranking(tasks: Sequence[Task]) -> list[str]:
    """Choose greedily: next comes the recipe that adds the most to those before it."""
    chosen: list[str] = []
    while left := [name for name in tasks[0] if name not in chosen]:
        chosen.append(
            min(left, key=lambda name: (lowest_error(tasks, [*chosen, name]), lowest_error(tasks, [name])))
        )
    return chosen


def worth_keeping(tasks: Sequence[Task], order: list[str]) -> list[str]:
    errors = [lowest_error(tasks, order[:count]) for count in range(1, len(order) + 1)]
    gains = [1 - after / before for before, after in itertools.pairwise(errors)]
    return order[: 1 + sum(gain >= LEAST_GAIN for gain in gains)]


def standing(curve: list[Point]) -> tuple[float, float]:
    return curve[-1].accuracy, -curve[-1].loss


def replay(task: Task, names: list[str], rungs: Sequence[float]) -> tuple[str, float]:
    """Return the winner of a search on two workers, and its cost as a multiple of the winner's training."""
    cost = 0.0
    reached = 0.0
    for share in (*rungs, 2 / 3):
        cost += len(names) * (share - reached)
        reached = share
        best_first = sorted(names, key=lambda name: standing(until(task, name, share)), reverse=True)
        names = best_first[: 2 * math.ceil(len(names) / 6)]
    return names[0], cost + 1 / 3


def judge(family: str, tasks: dict[str, Task]) -> None:
    """Each task is judged with the ranking that the other tasks give."""
    orders = {name: ranking([task for other, task in tasks.items() if other != name]) for name in tasks}

    def ratio(errors: Iterable[float]) -> float:
        firsts = (final_error(task, orders[name][0]) for name, task in tasks.items())
        return round(statistics.geometric_mean(errors) / statistics.geometric_mean(firsts), 3)

    for name, task in tasks.items():
        first = orders[name][0]
        best = min(task, key=lambda recipe: final_error(task, recipe))
        errors = {recipe: round(final_error(task, recipe) - ERROR_FLOOR, 3) for recipe in (first, best)}
        print(json.dumps({"family": family, "task": name, "first and best": errors}))
    count = len(next(iter(tasks.values())))
    for length in range(1, count + 1):
        ours = ratio(lowest_error([task], orders[name][:length]) for name, task in tasks.items())
        subsets = list(itertools.combinations(next(iter(orders.values())), length))
        at_random = ratio(
            statistics.geometric_mean(lowest_error([task], subset) for subset in subsets)
            for task in tasks.values()
        )
        print(json.dumps({"family": family, "recipes": length, "portfolio": ours, "at random": at_random}))
    for rungs, trunks in itertools.product(RUNGS, TRUNKS):
        outcomes = {name: replay(task, orders[name][:trunks], rungs) for name, task in tasks.items()}
        error = ratio(final_error(tasks[name], winner) for name, (winner, _) in outcomes.items())
        cost = round(statistics.mean(cost for _, cost in outcomes.values()), 2)
        shares = [round(share, 2) for share in rungs]
        print(json.dumps({"family": family, "rungs": shares, "trunks": trunks, "error": error, "cost": cost}))


def learnt_portfolio() -> str:
    families = []
    for family, recipes in PORTFOLIO_TYPE.validate_json((RECORDS / "candidates.json").read_text()).items():
        by_name = {recipe.name: recipe for recipe in recipes}
        tasks = list(read_tasks(family, list(by_name)).values())
        kept = [
            by_name[name].model_dump(exclude_defaults=True) for name in worth_keeping(tasks, ranking(tasks))
        ]
        lines = ",\n".join(f"  {json.dumps(recipe)}" for recipe in kept)
        families.append(f'"{family}": [\n{lines}\n]')
    return "{\n" + ",\n".join(families) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    for family, recipes in PORTFOLIO_TYPE.validate_json((RECORDS / "candidates.json").read_text()).items():
        judge(family, read_tasks(family, [recipe.name for recipe in recipes]))
    if arguments.write:
        PORTFOLIO.write_text(learnt_portfolio())


if __name__ == "__main__":
    main()
