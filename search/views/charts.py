"""The report's charts, as SVG."""

import base64
import io
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from thawtune.search.store.records import Goal, SweepRecord, Trial, ranked
from thawtune.spaces.plan import Plan

# Users' names stay text: no formulas, and the browser's fonts draw every script.
STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_WINNER, _GREY, _RED = "#0b62c4", "#9aa3ad", "#c4442b"
_OTHERS = ("#e08a00", "#2b9a66", "#8a56c2", "#6b4f3a", "#d05a9c")
_MOST_LABELS = 45


def _axes(width: float, height: float) -> Axes:
    return Figure(figsize=(width, height), layout="constrained").add_subplot()


def _image(axes: Axes) -> str:
    """A data address. As an <img>, an SVG can run no script."""
    content, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def _short(name: str) -> str:
    name = "".join(character if character.isprintable() else "?" for character in name)
    return name if len(name) <= 24 else f"{name[:23]}…"


def _focus(axes: Axes, values: Sequence[float], goal: Goal) -> None:
    """A few hopeless scores must not flatten the rest."""
    low, high = np.percentile(values, (4, 100) if goal.maximise else (0, 96))
    if len(values) > 50 and high > low:
        axes.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))


def learning_curves(trials: Sequence[Trial], goal: Goal) -> str:
    axes, order = _axes(10, 4.6), ranked(trials)
    named = [*order[:3], *(trial for trial in order[3:] if trial.recipe)]
    faint = max(0.12, min(0.6, 12 / len(trials)))
    for trial in trials:
        axes.plot(trial.values, color=_GREY, alpha=faint, linewidth=0.8)
    pruned = [(trial.epochs - 1, trial.last_value) for trial in trials if trial.status == "pruned"]
    axes.plot(*np.array(pruned).reshape(-1, 2).T, "x", color=_RED, alpha=min(1, 2 * faint), markersize=5)
    lines = []
    for trial, colour in zip(named, (_WINNER, *_OTHERS), strict=False):
        style: dict[str, Any] = {"color": colour, "zorder": 4 if colour == _WINNER else 3}
        width, dashes = 2.4 if colour == _WINNER else 1.3, "--" if trial.recipe else "-"
        lines += axes.plot(trial.values, dashes, marker=".", linewidth=width, label=trial.name, **style)
        for epoch, (before, after) in enumerate(itertools.pairwise(trial.history), 1):
            if after.trainable_layers > before.trainable_layers:
                axes.plot(epoch, trial.values[epoch], "^", markersize=7, **style)
        for epoch in [index for index, epoch in enumerate(trial.history) if epoch.head][:1]:
            axes.plot(epoch, trial.values[epoch], "s", markersize=12, markerfacecolor="none", **style)
    marks = (("^", "#333", "layers unfrozen"), ("s", "#333", "new head"), ("x", _RED, "pruned"))
    for mark, colour, label in marks:
        fill: Any = "none" if mark == "s" else None
        lines.append(Line2D([], [], marker=mark, linestyle="", color=colour, label=label, fillstyle=fill))
    axes.legend(handles=lines, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set(xlabel="epoch", ylabel=goal.metric)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _focus(axes, [value for trial in trials for value in trial.values], goal)
    return _image(axes)


def schedule(plan: Plan, units: Sequence[str], best_epoch: int) -> str:
    heads = [stage.head for stage in plan.stages if stage.head is not None][:1]
    has_head = any(head.mode != "replace" for head in heads)
    rows = [*units, "new head"] if has_head else list(units)
    grid = [[float(unit in trainable) for trainable in plan.trainable] for unit in units]
    grid += [[2.0 * (stage.head is not None) for stage in plan.stages]] * has_head
    axes = _axes(5, 4.2)
    edges = (np.arange(len(plan.stages) + 1) - 0.5, np.arange(len(rows) + 1) - 0.5)
    colours = ListedColormap(["#e6e9ed", _WINNER, _OTHERS[0]])
    is_coarse = max(len(rows), len(plan.stages)) <= _MOST_LABELS
    axes.pcolormesh(*edges, grid, cmap=colours, vmin=0, vmax=2, edgecolors="white", linewidth=0.8 * is_coarse)
    shown = range(len(rows) - 1, -1, -(1 + len(rows) // 24))
    axes.set_yticks(shown, [_short(rows[index]) for index in shown])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.axvline(best_epoch, color="#111", linestyle=":")
    sizes = [
        f"{size} from epoch {next(run).epoch}"
        for size, run in itertools.groupby(plan.stages, lambda s: plan.batch_sizes[s.epoch])
    ]
    replaced = [f"; fresh classifier at epoch {head.epoch}" for head in heads if head.mode == "replace"]
    axes.set_xlabel(f"epoch\nbatch {', '.join(sizes)}{''.join(replaced)}")
    return _image(axes)


def score_by_compute(trials: Sequence[Trial], goal: Goal) -> str:
    epochs = sorted((e for trial in ranked(trials) for e in trial.history), key=lambda e: e.finished_at)
    minutes = np.cumsum([0 if epoch.reused else epoch.seconds / 60 for epoch in epochs])
    values = [epoch.metrics[goal.metric] for epoch in epochs]
    axes = _axes(5, 4.2)
    axes.plot(minutes, values, ".", color=_GREY, alpha=max(0.15, min(0.7, 200 / len(values))), markersize=4)
    best = list(itertools.accumulate(values, max if goal.maximise else min))
    axes.step(minutes, best, where="post", color=_WINNER)
    axes.set(xlabel="minutes of training, summed over trials", ylabel=goal.metric)
    _focus(axes, values, goal)
    return _image(axes)


def score_by_latency(order: Sequence[Trial], record: SweepRecord, limit: float | None) -> str:
    """Each backbone's best probe and best tuned trial. `order` has the best first."""
    axes, goal = _axes(10, 4.2), record.goal
    best = {(trial.full_config.backbone, trial.role == "probe"): trial for trial in reversed(order)}
    colours = dict(
        zip(dict.fromkeys(i.name for i in record.models.values()), itertools.cycle(_OTHERS), strict=False)
    )
    points, named = [], set()
    for (backbone, is_probe), trial in sorted(best.items(), key=lambda item: order.index(item[1])):
        info = record.models[backbone]
        point, colour = (1000 * (info.latency or 0), trial.best.metrics[goal.metric]), colours[info.name]
        axes.plot(*point, "o", color=colour, fillstyle="none" if is_probe else "full", markersize=8, zorder=3)
        if backbone not in named:
            axes.annotate(
                f"{trial.config['image_size']} px", point, (0, 9), textcoords="offset points", ha="center"
            )
        named.add(backbone)
        points.append(point)
    times, values = zip(*sorted(points), strict=True)
    axes.step(
        times, list(itertools.accumulate(values, max if goal.maximise else min)), where="post", color=_GREY
    )
    used = {record.models[backbone].name for backbone in named}
    keys = [(_short(name), colour, "full") for name, colour in colours.items() if name in used]
    keys += [("probe", "#333", "none"), ("tuned", "#333", "full")]
    fills: Any = [fill for *_, fill in keys]
    lines = [
        Line2D([], [], marker="o", linestyle="", color=c, label=n, fillstyle=f)
        for (n, c, _), f in zip(keys, fills, strict=True)
    ]
    if limit is not None:
        lines.append(axes.axvline(1000 * limit, color=_RED, linestyle=":", label="max_latency"))
    axes.legend(handles=lines, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set(xlabel="milliseconds for one image", ylabel=goal.metric, xlim=(0, None), ymargin=0.15)
    return _image(axes)


def importances(shares: dict[str, float]) -> str:
    axes = _axes(5, 1 + 0.32 * len(shares))
    bars = axes.barh([_short(key) for key in shares][::-1], list(shares.values())[::-1], color=_WINNER)
    axes.bar_label(bars, fmt="{:.0%}", padding=3)
    axes.set(xlabel="share of the importance", xlim=(0, 1.15 * max(shares.values())), xticks=[])
    return _image(axes)


def confusion(counts: np.ndarray, classes: Sequence[str]) -> str:
    side = min(8, 3.6 + 0.17 * len(classes))
    axes, shares = _axes(side, side), counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    places, names = np.arange(len(classes)) + 0.5, [_short(name) for name in classes]
    axes.set_xticks(places, names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(places, names)
    axes.invert_yaxis()
    axes.set(xlabel="predicted", ylabel="true")
    for row, column in np.argwhere(counts > 0) if len(classes) <= 15 else ():
        colour = "white" if shares[row, column] > 0.55 else "#111"
        axes.text(column + 0.5, row + 0.5, str(counts[row, column]), ha="center", va="center", color=colour)
    return _image(axes)
