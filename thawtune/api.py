"""The Python front door. Each function imports what it needs, so that reading a sweep stays quick."""

import numbers
import os
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thawtune.search.analysis.results import Results
from thawtune.search.reports.text.closing_text import closing_text
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.store.stop_requests import request_stop
from thawtune.spaces.errors import InputError
from thawtune.spaces.factories import IMPORTABLE, name_of
from thawtune.spaces.section import normalize_keys
from thawtune.spaces.sweep import Sweep, is_data_frame
from thawtune.trainables.io.storage import Folder, Location

if TYPE_CHECKING:
    from ray import tune

    from thawtune.search.tune.own_tuner import TunerParts
    from thawtune.trainables.inference.image_model import ImageModel

SweepLike = Sweep | Mapping[str, Any] | Location


def resolve(sweep: SweepLike, overrides: Iterable[str] = ()) -> tuple[Sweep, str]:
    """Return the sweep with absolute paths, and the folder in which its factories' modules are looked for."""
    from thawtune.spaces.sweep_file import read_sweep, with_absolute_paths

    if isinstance(sweep, str | os.PathLike):
        read, base = read_sweep(sweep, overrides)
        return read, read.modules or str(base)
    if is_data_frame(sweep):
        sweep = {"data": sweep}
    if isinstance(sweep, Mapping):
        sweep = Sweep(**sweep)
    if not isinstance(sweep, Sweep):
        raise InputError(f"sweep: give a Sweep, a dict, a file or a folder; got {type(sweep).__name__}.")
    sweep = with_absolute_paths(sweep, Path.cwd())
    return sweep, sweep.modules or _code_folder(sweep)


def _code_folder(sweep: Sweep) -> str:
    """Return the folder of the first importable factory, so that `thawtune resume` finds it from anywhere."""
    for factory in (*sweep.model, *sweep.hooks.values()):
        if callable(factory) and IMPORTABLE.fullmatch(name := name_of(factory)):
            module = name.partition(":")[0]
            file = Path(getattr(sys.modules[module], "__file__", None) or "x").absolute()
            if "site-packages" not in file.parts and not module.startswith("thawtune."):
                return str(file.parents[module.count(".") + (file.stem == "__init__")])
    return os.getcwd()


def closing(out: Location, factories: dict[str, Any], quiet: bool) -> Results:
    """Load a sweep that has just ended, and print its summary."""
    from thawtune.search.progress import printable

    results = Results(out, factories)
    if not quiet:
        print(printable(closing_text(results)), flush=True)
    return results


def run(
    sweep: SweepLike,
    out: Location,
    *,
    address: str | None = None,
    reuse: Location | Iterable[Location] | None = None,
    ray_dashboard: bool = False,
    quiet: bool = False,
    scheduler: "tune.schedulers.TrialScheduler | None" = None,
    searcher: "tune.search.Searcher | None" = None,
    tune_callbacks: "Iterable[tune.Callback] | None" = None,
) -> Results:
    """Run a sweep into the new run folder `out`.

    `address` joins a Ray cluster. `reuse` names earlier run folders whose epochs need no training again.
    Ray Tune's `scheduler` and `searcher` replace `search.pruner` and `search.algorithm`.
    An interrupt raises KeyboardInterrupt and leaves a sweep that `resume` continues.
    """
    from thawtune.search.driver import Launch, run_search

    launch = Launch(address, reuse, ray_dashboard, quiet, scheduler, searcher, tune_callbacks)
    sweep, code_folder = resolve(sweep)
    run_search(sweep, code_folder, RunFolder(out), launch)
    return closing(out, {"model": sweep.model} | sweep.hooks, quiet)


def resolve_fit(
    data: Any, settings: Mapping[str, Any], search: Mapping[str, Any], overrides: Iterable[str] = ()
) -> tuple[Sweep, str]:
    """Resolve a fit as `resolve` does a sweep.

    `data` may be a sweep file, which the other arguments amend.
    """
    from thawtune.spaces.data_source import DataArgument
    from thawtune.spaces.fit_space import fit_sweep
    from thawtune.spaces.implied_settings import with_models_of_the_space
    from thawtune.spaces.sweep_file import apply_overrides, with_absolute_paths

    if isinstance(data, Sweep):
        raise InputError(
            "data: give images, a Dataset or a sweep file. Other keys go as arguments: model=..."
        )
    argument = DataArgument.read(data)
    base = argument.base_folder
    settings = normalize_keys(settings, "")
    if isinstance(settings.get("start_from"), str | os.PathLike):  # which does not lie beside a sweep file
        settings["start_from"] = Folder(settings["start_from"]).location
    values = argument.settings | settings
    values = apply_overrides(values | {"space": values.get("space") or {}}, overrides)
    values = with_models_of_the_space(values)
    sweep = with_absolute_paths(
        fit_sweep(values, {key: value for key, value in search.items() if value is not None}), base
    )
    if sweep.start_from is not None and "model" not in values:
        from thawtune.search.setup.earlier_export import with_earlier_model

        sweep = with_earlier_model(sweep, sweep.start_from)
    return sweep, sweep.modules or (str(base) if base != Path.cwd() else _code_folder(sweep))


def fit(
    data: Any,
    out: Location,
    time_budget: str | float | None = None,
    *,
    max_latency: str | float | None = None,
    runtime: str | None = None,
    max_params: str | int | None = None,
    refit: bool | None = None,
    distil: bool | None = None,
    start_from: Location | None = None,
    address: str | None = None,
    reuse: Location | Iterable[Location] | None = None,
    ray_dashboard: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Results:
    """Find the best model for `data` within `time_budget`. `out` is a new run folder.

    `data` is a path, a DataFrame, a Dataset, a `Data` or a sweep file. `settings` are sweep keys, and pin
    what they set, as in `model="facebook/dinov2-small"` or `space={"lr": 1e-4}`. Unless `refit` is False, the
    winner is trained again on the training and validation images. `runtime` says where `max_latency` holds:
    pytorch, onnx or onnx-int8. With `distil`, a larger model teaches the small one that a limit allows. That
    is the default only with `data.unlabelled` or a `teacher`. `start_from` names an earlier export to go on
    from. The other arguments are those of `run`.
    """
    began = time.monotonic()
    from thawtune.search.driver import Launch, run_sweep
    from thawtune.search.strategies.fit.strategy import FitStrategy

    search = {
        "time_budget": time_budget,
        "max_latency": max_latency,
        "runtime": runtime,
        "max_params": max_params,
        "refit": refit,
        "distil": distil,
    }
    if start_from is not None:
        settings["start_from"] = start_from
    sweep, code_folder = resolve_fit(data, settings, search)
    launch = Launch(address, reuse, ray_dashboard, quiet, began=began)
    run_sweep(sweep, code_folder, RunFolder(out), FitStrategy(launch))
    return closing(out, {"model": sweep.model} | sweep.hooks, quiet)


def resume(
    folder: Location,
    *,
    trials: int | None = None,
    time_budget: str | float | None = None,
    data: Location | None = None,
    address: str | None = None,
    reuse: Location | Iterable[Location] | None = None,
    ray_dashboard: bool = False,
    quiet: bool = False,
    scheduler: "tune.schedulers.TrialScheduler | None" = None,
    searcher: "tune.search.Searcher | None" = None,
    tune_callbacks: "Iterable[tune.Callback] | None" = None,
    **factories: Any,
) -> Results:
    """Continue a sweep, or extend it to `trials` in all. Give `data` if the images have moved.

    Pass Ray Tune's parts again, and any factory that cannot be imported, as in `model=build`.
    """
    began = time.monotonic()
    from thawtune.search.driver import Launch, resume_sweep

    launch = Launch(address, reuse, ray_dashboard, quiet, scheduler, searcher, tune_callbacks, began)
    changes = {"trials": trials, "time_budget": time_budget, "data": data}
    resume_sweep(RunFolder(folder), changes, factories, launch)
    return closing(folder, factories, quiet)


def stop(folder: Location, trial: int | None = None) -> str:
    """Ask the sweep's driver, wherever it runs, to stop after the current epochs. It does not wait.

    `resume` continues the sweep. With `trial`, only that trial ends. It counts as pruned and is not resumed.
    The result is a sentence that says what will happen.
    """
    if trial is not None and (isinstance(trial, bool) or not isinstance(trial, numbers.Integral)):
        raise InputError(f"trial: give a trial's number; got {trial!r}.")
    return request_stop(RunFolder(folder), trial)


def load(folder: Location, **factories: Any) -> Results:
    """Read a run folder, also while its sweep runs. `factories` are as for `resume`, for `best_model()`.

    It raises a StartingError while a new sweep has yet to write its first record.
    """
    return Results(folder, factories)


def list_runs(folder: Location) -> list[dict[str, Any]]:
    """Return an entry for each run folder at any depth under a folder or an s3:// address, sorted by path.

    Each has `folder`, `state` and `message`. The state is starting, running, finished, stopped or unreadable.
    `strategy`, `created_at`, `seconds`, `trials`, `metric` and `best_value` are None until they are known.
    """
    from thawtune.search.analysis.run_list import find_runs

    return find_runs(folder)


def _results(folder: Location | Results) -> Results:
    return folder if isinstance(folder, Results) else Results(folder)


def export(
    folder: Location | Results,
    to: Location,
    *,
    soup: bool = False,
    swa: bool = False,
    refit: bool = True,
    trial: int | None = None,
    plain: bool = False,
    onnx: bool = False,
    int8: bool = False,
    calibrate: bool = True,
    precision: float | str = 0.95,
    unknown: float | str | None = 0.05,
    trust_code: bool = False,
) -> str:
    """Write the winner, or else `trial`, to the new folder `to`. Return a description of what went into it.

    For a fit it writes the refitted model, unless `refit` is False or `soup` or `swa` is set.
    With `plain`, it writes the best model without a kernel head, which timm or transformers loads by itself.
    It finds the probability above which the share `precision` of the predictions is right.
    `unknown` is the share of the model's own kind of images to call unknown; None leaves out that check.
    A model from a factory gets the check with `trust_code`, which imports the factory.
    `int8` writes model.onnx quantised, and raises a ThawtuneError if that costs more than noise.
    """
    from thawtune.search.export.chosen_model import ExportOptions
    from thawtune.search.export.exporter import export_model

    options = ExportOptions(
        trial=trial,
        soup=soup,
        swa=swa,
        refit=refit,
        onnx=onnx or int8,
        calibrate=calibrate,
        precision=precision,
        plain=plain,
        int8=int8,
        unknown=unknown,
        trust_code=trust_code is True,
    )
    return export_model(_results(folder), to, options)


def compare(*folders: Location | Results | Iterable[Location | Results]) -> dict[str, Any]:
    """Return the winners of several sweeps, with paired margins where they share validation images."""
    from thawtune.search.analysis.comparison import compare_runs

    groups = ([given] if isinstance(given, str | os.PathLike | Results) else given for given in folders)
    return compare_runs([_results(folder) for group in groups for folder in group])


def inspect(data: Any, html: Location | None = None, *, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Return how data will be read: its classes, splits and groups, and what is left out. It needs no model.

    `data` is what `fit` takes. The file `html` gets a page of samples. `overrides` are as for `audit`.
    """
    from thawtune.search.diagnostics.inspection import inspect_data
    from thawtune.spaces.data_source import data_source

    return inspect_data(data_source(data, overrides), html)


def audit(
    data: Any,
    to: Location | None = None,
    *,
    model: str | Location | None = None,
    image_size: int | None = None,
    overrides: Iterable[str] = (),
    address: str | None = None,
) -> dict[str, Any]:
    """Rank likely wrong labels and find near-duplicates, in any data that `fit` takes.

    The new folder `to` gets a CSV, and a page on which to review them. `overrides` are as in
    "data.label_field=kind". `address` names a Ray cluster that computes the features of many images.
    """
    from thawtune.search.audit.data_audit import audit_data
    from thawtune.spaces.data_source import data_source

    return audit_data(data_source(data, overrides).data, to, model, image_size, address)


def load_model(path: Location, *, trust_code: bool = False, **factories: Any) -> "ImageModel":
    """Load what `export` wrote.

    If the model came from a factory, pass that again, as in `model=build`. Or set `trust_code`, and the
    module that the export names is imported, which runs its code.
    """
    from thawtune.trainables.inference.export_folder import read_export

    return read_export(path, factories, trust_code is True)


def report(
    folder: Location | Results, to: Location | None = None, *, images: bool = True, explain: bool = False
) -> str:
    """Write one self-contained HTML file, by default in the run folder, and return its path.

    Unless `images` is False, it holds thumbnails of the winner's wrong images, with their file names.
    `explain` runs the winner on them, and adds heat maps of why it answered as it did.
    """
    from thawtune.search.reports.page.document import write_report

    return write_report(_results(folder), to, images, explain)


def tuner_parts(sweep: SweepLike, out: Location) -> "TunerParts":
    """Return the space, Trainable and pruner of a sweep, for a `ray.tune.Tuner` of your own.

    Weights go to `out`.
    """
    from thawtune.search.tune.own_tuner import TunerParts

    return TunerParts(*resolve(sweep), out)
