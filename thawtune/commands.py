"""What each command does and prints."""

import collections
import contextlib
import dataclasses
import json
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import psutil

from thawtune import api
from thawtune.search.analysis.results import Results
from thawtune.search.progress import printable
from thawtune.search.reports.text import closing_text, model_text, summary_text
from thawtune.search.store import results_table
from thawtune.search.store.outputs import new_folder
from thawtune.search.store.run_folder import RunFolder
from thawtune.spaces.errors import OutOfMemoryError, StorageError, ThawtuneError
from thawtune.trainables.io.storage import shell_path

if TYPE_CHECKING:
    from thawtune.trainables.inference.image_model import ImageModel


def _show(arguments: Namespace, values: Any, text: str) -> None:
    print(json.dumps(values, indent=1) if arguments.json else printable(text))


def _launch(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("address", "reuse", "ray_dashboard", "quiet")}


@contextlib.contextmanager
def _offering_resume(folder: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, StorageError, OutOfMemoryError):
        with contextlib.suppress(ThawtuneError):
            (run_folder := RunFolder(folder)).sweep()  # without one, there is nothing to go on with
            location = shell_path(run_folder.location)
            print(f"Finished epochs are kept. To go on: thawtune resume {location}", file=sys.stderr)
        raise


def _process_start() -> float:
    """Return when the process began, on the monotonic clock. If the wall clock has been set, return now."""
    age = time.time() - psutil.Process().create_time()
    return time.monotonic() - (age if 0 < age < 30 else 0)


def fit(arguments: Namespace) -> None:
    began = _process_start() if arguments.is_own_process else time.monotonic()
    from thawtune.search.driver import Launch, run_sweep
    from thawtune.search.strategies.fit.strategy import FitStrategy

    keys = ("time_budget", "max_latency", "runtime", "max_params", "distil")
    search = {key: getattr(arguments, key) for key in keys}
    search["refit"] = False if arguments.no_refit else None
    settings = {} if arguments.start_from is None else {"start_from": arguments.start_from}
    sweep, code_folder = api.resolve_fit(arguments.data, settings, search, arguments.set)
    with _offering_resume(arguments.out):
        launch = Launch(**_launch(arguments), began=began)
        run_sweep(sweep, code_folder, RunFolder(arguments.out), FitStrategy(launch))
    api.closing(arguments.out, {}, arguments.quiet)


def run(arguments: Namespace) -> None:
    from thawtune.search.driver import Launch, run_search

    overrides = list(arguments.set)
    if arguments.no_cache:
        overrides.append("cache=false")
    sweep, code_folder = api.resolve(arguments.sweep, overrides)
    with _offering_resume(arguments.out):
        run_search(sweep, code_folder, RunFolder(arguments.out), Launch(**_launch(arguments)))
    api.closing(arguments.out, {}, arguments.quiet)


def resume(arguments: Namespace) -> None:
    changes = {name: getattr(arguments, name) for name in ("trials", "time_budget", "data")}
    with _offering_resume(arguments.folder):
        api.resume(arguments.folder, **changes, **_launch(arguments))


def stop(arguments: Namespace) -> None:
    print(printable(api.stop(arguments.folder, arguments.trial)))


def plan(arguments: Namespace) -> None:
    from thawtune.search.diagnostics.overview import overview, overview_text

    values = overview(*api.resolve(arguments.sweep, arguments.set))
    _show(arguments, values, overview_text(values))


def list_runs(arguments: Namespace) -> None:
    from thawtune.search.reports.text.run_list_text import run_list_text

    entries = api.list_runs(arguments.folder)
    _show(arguments, entries, run_list_text(entries, arguments.folder))


def _refit(results: Results) -> dict[str, Any]:
    shown = {"trial", "epochs", "images", "seconds", "test"}
    return {"refit": results.refit and results.refit.model_dump(include=shown)}


def status(arguments: Namespace) -> None:
    results = api.load(arguments.folder)
    trials = [
        results_table.outcome(t) | {"role": t.role, "recipe": t.recipe, "config": t.config}
        for t in results.trials
    ]
    epochs = {key: getattr(results, key) for key in ("epochs_trained", "epochs_reused", "epochs_recomputed")}
    values = {"state": results.state, "message": results.message, "metric": results.metric, **epochs}
    values["notes"] = summary_text.unfinished_lines(results)
    _show(arguments, values | {"trials": trials} | _refit(results), summary_text.status_text(results))


def best(arguments: Namespace) -> None:
    results = api.load(arguments.folder)
    trial = results.best_trial
    values = {name: getattr(trial, name) for name in ("trial", "tuned", "recipe")}
    values |= {"metric": results.metric, "value": trial.best_value, "epoch": trial.best_epoch}
    values["config"] = results.best_config
    searched = results.best_searched
    baseline = results.baseline()
    values["best_searched"] = searched and {
        "trial": searched.trial,
        "value": searched.best_value,
        "config": searched.config | results.swept_config(searched),
    }
    values["baseline"] = baseline and dataclasses.asdict(baseline) | {"is_beaten": baseline.is_beaten}
    values["notes"] = summary_text.cautions(results, baseline)
    values["metrics"] = trial.best.metrics | trial.test
    values |= {"rescored": trial.best.rescored} if trial.best.rescored else {}
    if (comparison := results.against_earlier()) is not None:
        values["against_earlier"] = dataclasses.asdict(comparison) | {
            "rows": [row._asdict() for row in comparison.rows],
            "should_switch": comparison.should_switch,
        }
    lines = [closing_text.best_text(results, whole=True), *summary_text.refit_lines(results)]
    _show(arguments, values | _refit(results), "\n".join(lines + summary_text.earlier_lines(results)))


def dashboard(arguments: Namespace) -> None:
    from thawtune.search.reports.dashboard.command import serve

    ports = (arguments.port, arguments.tensorboard_port, arguments.optuna_port)
    serve(arguments.folder, *ports, explains=arguments.explain)


def report(arguments: Namespace) -> None:
    print(
        api.report(arguments.folder, arguments.to, images=not arguments.no_images, explain=arguments.explain)
    )


def export(arguments: Namespace) -> None:
    names = ("soup", "swa", "trial", "plain", "onnx", "int8", "precision", "unknown", "trust_code")
    options = {name: getattr(arguments, name) for name in names}
    options |= {"refit": not arguments.no_refit, "calibrate": not arguments.no_calibration}
    print(printable(api.export(arguments.folder, arguments.to, **options)))
    print(f"Next: thawtune predict {shell_path(arguments.to)} IMAGE_OR_FOLDER")


def errors(arguments: Namespace) -> None:
    results = api.load(arguments.folder)
    wrong = results.errors(arguments.trial)
    _show(arguments, wrong, model_text.errors_text(results, arguments.trial, wrong))


def compare(arguments: Namespace) -> None:
    values = api.compare(arguments.folders)
    _show(arguments, values, model_text.comparison_text(values))


def inspect(arguments: Namespace) -> None:
    from thawtune.search.diagnostics.inspection_text import inspection_text

    values = api.inspect(arguments.data, arguments.html, overrides=arguments.set)
    _show(arguments, values, inspection_text(values))


def audit(arguments: Namespace) -> None:
    from thawtune.search.audit.audit_files import audit_text, unused_name

    options = {"model": arguments.model, "image_size": arguments.image_size, "overrides": arguments.set}
    values = api.audit(arguments.data, arguments.to or unused_name(), address=arguments.address, **options)
    _show(arguments, values, audit_text(values))


def _model(arguments: Namespace) -> "ImageModel":
    from thawtune.trainables.backend.cuda_build import best_device

    model = api.load_model(arguments.model, trust_code=arguments.trust_code).to(best_device())
    model.uses_onnx = not getattr(arguments, "no_onnx", False)
    return model


def evaluate(arguments: Namespace) -> None:
    from thawtune.search.reports.text.evaluation_text import evaluation_text

    options = (arguments.split, arguments.precision, arguments.set)
    values = _model(arguments).evaluate(arguments.data, *options, address=arguments.address)
    _show(arguments, values, evaluation_text(values))


def predict(arguments: Namespace) -> None:
    from thawtune.search.reports.text.predictions import PredictionsFile, print_lines, printed_as_json
    from thawtune.trainables.inference.pictures import each_picture

    skipped = 0

    def skip(path: str, cause: str) -> None:
        nonlocal skipped
        skipped += 1
        print(printable(f"Cannot read {path}: {cause}."), file=sys.stderr)

    file = arguments.csv and PredictionsFile(arguments.csv, each_picture(arguments.paths))
    model = _model(arguments)
    predictions = model.stream(arguments.paths, arguments.top, skip, address=arguments.address)
    predictions = printed_as_json(predictions) if arguments.json else predictions
    if file:
        file.write(predictions, model.card.problem, arguments.top)
        print(printable(f"Wrote {file.rows:,} predictions to {file.location}"), file=sys.stderr)
    elif arguments.json:
        collections.deque(predictions, maxlen=0)
    else:
        print_lines(predictions, model.card.problem)
    if skipped:
        print(f"Unreadable, and so without a label: {skipped:,}.", file=sys.stderr)


def explain(arguments: Namespace) -> None:
    from thawtune.search.reports.text.heat_map_files import write_heat_maps

    with new_folder(arguments.to) as to:
        write_heat_maps(_model(arguments), arguments.paths, arguments.label, to)


def pack(arguments: Namespace) -> None:
    from thawtune.trainables.data.catalog import build_catalog
    from thawtune.trainables.data.pack import write_pack
    from thawtune.trainables.data.sources.lister import list_data

    # The sweep that trains from the pack takes its own part.
    sweep, _ = api.resolve(arguments.sweep, [*arguments.set, "data.train_fraction=1", "data.sample=none"])
    with new_folder(arguments.to) as to:
        listing = list_data(sweep.data)
        catalog = build_catalog(listing, sweep.data, sweep.seed)
        for warning in catalog.warnings:
            print(printable(f"Note: {warning}"), file=sys.stderr)
        to.restrict(listing.files())
        write_pack(catalog, sweep.data, to, ffcv=arguments.format == "ffcv")
    images = ", ".join(f"{len(split):,} {name}" for name, split in catalog.splits.items())
    print(f"Packed {images} images. To train from them, set data.path to {to.location}")


def profile(arguments: Namespace) -> None:
    from thawtune.search.diagnostics.throughput import profile_sweep, profile_text

    values = profile_sweep(*api.resolve(arguments.sweep, arguments.set))
    _show(arguments, values, profile_text(values))
