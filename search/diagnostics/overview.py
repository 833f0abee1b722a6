"""What `thawtune plan` shows: the data, the layers and the stages of a sweep that has been checked."""

from typing import Any

from thawtune.search.reports.text.summary_text import format_table
from thawtune.search.setup.preparation import prepare
from thawtune.search.setup.prepared_sweep import PreparedSweep
from thawtune.search.store.results_table import value_text
from thawtune.search.strategies.registry import strategy_of_run
from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.plan import Plan
from thawtune.spaces.portfolio_space import with_default_search
from thawtune.spaces.scope import training_views
from thawtune.spaces.sweep import Sweep
from thawtune.spaces.units import size_text
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.backend.hardware import CPU_PRECISION, check_fits, free_gpu_bytes, this_machine
from thawtune.trainables.cache import cache_budget
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Job
from thawtune.trainables.problems.registry import PROBLEMS

_SHOWN_CLASSES = 30


def overview(sweep: Sweep, code_folder: str) -> dict[str, Any]:
    sweep = with_default_search(sweep)
    strategy = strategy_of_run(sweep.search.algorithm)
    prepared = prepare(sweep, code_folder, steps=strategy.preparation)
    sweep = prepared.sweep
    catalog = prepared.catalog
    machine = [this_machine()]
    job = prepared.job("", Folder("."), prepared.allocation(machine, free_gpu_bytes()))
    try:
        check_fits(job.allocation, machine[0])
    except InputError as error:  # the plan may be for a cluster
        prepared.warnings.append(str(error))
    compute = Compute.of(sweep, machine, is_dedicated=True, given=job.allocation)
    plan, space, trials, rungs, expected = strategy.preview(prepared, job, compute)
    info = job.model_info(plan.config)
    layers = info.layers
    as_rgb = slice(None, None, -1 if info.bgr else 1)
    units = layers.units(plan.config.unit)
    sizes = {layer.name: layer.size for layer in layers.layers}
    return {
        "task": catalog.problem.task,
        "classes": catalog.classes,
        **{f"{name}_images": len(catalog.splits.get(name, ())) for name in ("train", "val", "test")},
        "class_counts": {name: catalog.counts(name).tolist() for name in catalog.splits},
        "skipped": list(catalog.skipped),
        "warnings": prepared.warnings,
        "model": plan.config.model,
        "mean": list(info.mean[as_rgb]),
        "std": list(info.std[as_rgb]),
        "layers": list(units),
        "parameters": [sum(sizes[name] for name in members) for members in units.values()],
        "algorithm": sweep.search.algorithm,
        "trials": trials,
        "recipes": sweep.search.runs_recipes,
        "metric": prepared.goal.metric,
        "rungs": rungs,
        "space": {key: domain.plain() for key, domain in space.tuned.items()},
        "config": plan.config.active(sweep.epochs),
        "estimate": {"seconds": round(expected.seconds), "text": str(expected)}
        | {"run_folder_bytes": expected.run_folder, "cache_bytes": expected.node_cache},
        **_stages_and_cache(prepared, job, plan),
    }


def _stages_and_cache(prepared: PreparedSweep, job: Job, plan: Plan) -> dict[str, Any]:
    from thawtune.trainables.backend.numerics import Numerics
    from thawtune.trainables.cache import frozen_output

    sweep = prepared.sweep
    catalog = prepared.catalog
    info = job.model_info(plan.config)
    input_spec = sweep.input_spec(plan.config)

    # This machine need not be the one with the GPU.
    precision = Numerics.choose(CPU_PRECISION.get(sweep.precision, sweep.precision), job.allocation).precision
    numerics = Numerics("cpu", CPU_PRECISION.get(precision, precision), 1)
    rows = cache_budget.stored_rows(sweep, catalog, input_spec.limit)
    network = prepared.networks[info.sized_model]
    budget = job.cache_budget(info)
    cuts = job.cuts(info, input_spec.limit)
    columns = frozen_output.choose_columns(network, cuts, info.image_size, numerics, budget, rows)
    stages = []
    for stage in plan.stages:
        column = frozen_output.column_for(cache_budget.frozen_depth(stage, info.layers), columns)
        shown = {"epoch": stage.epoch, "trainable": plan.trainable[stage.epoch]} | plan.summary(stage.epoch)
        shown |= {"head": stage.head and stage.head.mode, "lr": stage.training and shown["lr"]}
        stages.append(shown | {"starts_at": column and column.cut.block})
    views = training_views(input_spec.augmentation, sweep.transform is not None)
    return {
        "stages": stages,
        "cached": {column.cut.block: column.size * rows for column in columns},
        "cached_splits": ["train", "val"] if views else ["val"],
    }


def overview_text(values: dict[str, Any]) -> str:
    counts = values["class_counts"]
    cached = values["cached"]
    one, several = PROBLEMS[values["task"]].nouns
    images = ", ".join(f"{values[f'{split}_images']:,} {split}" for split in counts)
    classes = [(one, *counts), *zip(values["classes"], *counts.values(), strict=True)]
    layers = [
        (name, f"{size:,}", size_text(cached[name]) if name in cached else "")
        for name, size in zip(values["layers"], values["parameters"], strict=True)
    ]
    stages = [
        (
            *(s["epoch"], s["trainable_layers"], first_few(s["trainable"], 1) or "-", s["head"] or "-"),
            *(s["batch_size"], value_text(s["lr"] or "-"), s["starts_at"] or "the image"),
        )
        for s in values["stages"]
    ]
    rungs = ", ".join(f"{keep:.0%} go on after {rung} epochs" for rung, keep in values["rungs"].items())
    recipes = " and the recipes" if values["recipes"] else ""
    shown = " ".join(f"{k}={value_text(v)}" for k, v in values["config"].items() if k in values["space"])
    sections = {
        f"Data: {len(values['classes'])} {several}; images: {images}; {len(values['skipped'])} skipped": [
            *format_table(classes[: _SHOWN_CLASSES + 1]),
            *(["..."] if len(classes) > _SHOWN_CLASSES + 1 else []),
            *(f"Note: {warning}" for warning in values["warnings"]),
        ],
        f"Input of {values['model']}, for pixels from 0 to 1": format_table(
            [
                ("", "red", "green", "blue"),
                *((key, *(f"{v:.4g}" for v in values[key])) for key in ("mean", "std")),
            ]
        ),
        f"Layers of {values['model']}; the last unfreezes first": format_table(
            [("layer", "parameters", f"cached input ({', '.join(values['cached_splits'])})"), *layers]
        ),
        f"Search: {values['algorithm']}, up to {values['trials']} trials{recipes}, for {values['metric']}": [
            *format_table(
                [(f"{key}:", str(domain).replace("None", "null")) for key, domain in values["space"].items()]
            ),
            f"Pruning: {rungs or 'none'}",
        ],
        f"Stages of one config: {shown}".rstrip(": "): format_table(
            [("epoch", "layers", "which", "head", "batch", "lr", "computed from"), *stages]
        ),
        f"On this machine, expect {values['estimate']['text']}.": [],
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())
