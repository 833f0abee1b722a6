"""The commands and flags of the command line, with their help texts."""

import argparse
from typing import Any

from thawtune import __version__

Parser = argparse.ArgumentParser
_DATA = "a folder or zip of images, a label file, shards, or a sweep file that names them"
_MODEL = "a folder that `thawtune export` wrote"
_SPREADING = (
    "spread many images over a Ray cluster: its head's HOST:PORT, auto, or local for this machine's GPUs"
)


def build_parser() -> Parser:
    parser = Parser("thawtune", description="Finds how to fine-tune an image model.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_training_commands(commands)
    _add_result_commands(commands)
    _add_model_commands(commands)
    _add_data_commands(commands)
    return parser


def _command(commands: Any, name: str, text: str, json: bool = False) -> Parser:
    description = f"{text[0].upper()}{text[1:]}."
    parser = commands.add_parser(name, help=text, description=description, allow_abbrev=False)
    if json:
        _flag(parser, "--json", "print JSON")
    return parser


def _sweep_command(commands: Any, name: str, text: str, json: bool = False) -> Parser:
    parser = _command(commands, name, text, json)
    _flag(parser, "sweep SWEEP", "a sweep file, or images to run the default sweep on")
    _set_flag(parser, "change a key of the sweep, as in search.trials=8")
    return parser


def _folder_command(commands: Any, name: str, text: str, json: bool = False) -> Parser:
    parser = _command(commands, name, text, json)
    _flag(parser, "folder DIR", "a run folder: a path or an s3:// address")
    return parser


def _flag(parser: Any, usage: str, text: str, **settings: Any) -> None:
    """Add an argument that is written like `usage`, as in "--out DIR". Without a value, it is a switch."""
    name, _, value = usage.partition(" ")
    settings |= {"metavar": value} if value else {"action": "store_true"}
    parser.add_argument(name, help=text, **settings)


def _set_flag(parser: Parser, text: str) -> None:
    _flag(parser, "--set KEY=VALUE", text, action="append", default=[])


def _add_training_commands(commands: Any) -> None:
    fit = _command(commands, "fit", "find the best model for your images within a time budget")
    _flag(fit, "data DATA", _DATA)
    _flag(
        fit, "--time-budget TIME", "time for the whole command, such as 6m; default: by the number of images"
    )
    _flag(
        fit, "--max-latency TIME", "skip models that take longer for one image on this machine, such as 20ms"
    )
    _flag(fit, "--runtime NAME", "where --max-latency holds: pytorch, onnx or onnx-int8; default: pytorch")
    _flag(fit, "--max-params COUNT", "skip models with more parameters, such as 25M")
    fit.add_argument(
        "--distil",
        action=argparse.BooleanOptionalAction,
        help="under a limit, let a larger model teach the small one; default: only with unlabelled images",
    )
    _flag(fit, "--from MODEL", "go on from an earlier export, and compare with it", dest="start_from")
    _flag(fit, "--no-refit", "do not train the winner again on the training and validation images")
    _set_flag(fit, "fix the value of a key, as in model=facebook/dinov2-small")

    run = _sweep_command(commands, "run", "run a sweep that you have defined")
    for parser in (fit, run):
        _flag(parser, "--out DIR", "a new run folder: a path or an s3:// address", required=True)
    _flag(run, "--no-cache", "do not cache the output of frozen layers, and do not share epochs among trials")

    resume = _folder_command(commands, "resume", "continue or extend a sweep")
    _flag(resume, "--trials N", "the total number of trials, with those that have run", type=int)
    _flag(resume, "--time-budget TIME", "a new time budget, such as 30m")
    _flag(resume, "--data PATH", "the new location of data.path, if the data has moved")
    for parser in (fit, run, resume):
        _flag(parser, "--address ADDRESS", "join a Ray cluster: its head's HOST:PORT, or auto")
        _flag(parser, "--reuse OLD_DIR", "reuse the epochs of an earlier run folder", action="append")
        _flag(parser, "--ray-dashboard", "serve the dashboard of the embedded Ray")
        _flag(parser, "--quiet", "print only notes and errors")

    stop = _folder_command(commands, "stop", "stop a sweep after its current epochs; it can be resumed")
    _flag(stop, "--trial N", "stop only this trial; it will not be resumed", type=int)
    _sweep_command(commands, "plan", "check a sweep and show its data, layers and stages", json=True)
    _sweep_command(commands, "profile", "measure whether loading data or the model is slower", json=True)


def _add_result_commands(commands: Any) -> None:
    listing = _command(
        commands, "list", "list the runs under a folder, with their states and scores", json=True
    )
    _flag(
        listing, "folder FOLDER", "a path or an s3:// address; default: this folder", nargs="?", default="."
    )
    listing.set_defaults(command="list_runs")

    _folder_command(commands, "status", "list a sweep's trials", json=True)
    _folder_command(commands, "best", "show the best trial and its config", json=True)

    dashboard = _folder_command(commands, "dashboard", "serve a live page of the sweep on 127.0.0.1")
    _flag(dashboard, "--port PORT", "the page's port; default: 8400, or any free one", type=int)
    _flag(dashboard, "--tensorboard-port PORT", "default: 6006, or any free one", type=int)
    _flag(dashboard, "--optuna-port PORT", "default: 8080, or any free one", type=int)

    report = _folder_command(commands, "report", "write the dashboard's page as one offline HTML file")
    _flag(report, "--to FILE", "default: report.html in the run folder")
    _flag(report, "--no-images", "leave out your images, for a report that you will share")
    for parser in (dashboard, report):
        _flag(parser, "--explain", "run the winner on its mistakes, and offer a heat map of each")

    errors = _folder_command(
        commands, "errors", "list the validation images that the winner gets wrong", json=True
    )
    _flag(errors, "--trial N", "use this trial instead of the winner", type=int)

    compare = _command(commands, "compare", "compare the winners of several sweeps", json=True)
    _flag(compare, "folders DIR", "two or more run folders", nargs="+")


def _add_model_commands(commands: Any) -> None:
    export = _folder_command(commands, "export", "write the best model to a folder of its own")
    _flag(export, "--to MODEL", "a new folder", required=True)
    _flag(export, "--no-refit", "after a fit, export the validated winner instead of its refit")
    choice = export.add_mutually_exclusive_group()
    _flag(choice, "--soup", "average the weights of the best trials, if that scores better")
    _flag(choice, "--swa", "average the weights of the winner's last epochs, if that scores better")
    _flag(choice, "--trial N", "export this trial instead of the winner", type=int)
    _flag(export, "--plain", "export the best model that timm or transformers loads by itself")
    _flag(export, "--onnx", "also write model.onnx, and check it against PyTorch")
    _flag(export, "--int8", "write model.onnx in int8, if that loses nothing on held-out images")
    text = "the share of the model's own kind of images to call unknown, or none; default: 5%%"
    _flag(export, "--unknown SHARE", text, default="5%")
    _flag(export, "--trust-code", "import the model's factory, which the check for unknown images needs")
    _flag(export, "--no-calibration", "do not calibrate the probabilities")

    evaluate = _command(commands, "evaluate", "score an exported model on labelled images", json=True)
    _flag(evaluate, "model MODEL", _MODEL)
    _add_data_arguments(evaluate)
    _flag(evaluate, "--split NAME", "train, val, test or all; default: val, else test, else all")
    for parser in (export, evaluate):
        text = "the share of predictions that is right above the threshold, or in the interval; default: 95%%"
        _flag(parser, "--precision SHARE", text, default="95%")

    predict = _command(commands, "predict", "classify images with an exported model", json=True)
    _flag(predict, "model MODEL", _MODEL)
    _flag(predict, "paths PATH", "image files or folders", nargs="+")
    _flag(predict, "--csv FILE", "write the predictions to this file")
    _flag(predict, "--top K", "give the K most probable classes", type=int)
    for parser in (evaluate, predict):
        _flag(parser, "--no-onnx", "run in PyTorch, even where onnxruntime is faster")
        _flag(parser, "--address ADDRESS", _SPREADING)

    explain = _command(commands, "explain", "write heat maps of what an exported model's answers rest on")
    _flag(explain, "model MODEL", _MODEL)
    _flag(explain, "paths PATH", "image files or folders", nargs="+")
    _flag(explain, "--to DIR", "a new folder, which gets a PNG for each image", required=True)
    _flag(explain, "--label NAME", "a class, tag or target; default: the likeliest, or the first target")
    for parser in (evaluate, predict, explain):
        _flag(parser, "--trust-code", "import and run the factories that the export names")


def _add_data_commands(commands: Any) -> None:
    inspect = _command(commands, "inspect", "show how your images and labels will be read", json=True)
    _add_data_arguments(inspect)
    text = "also write a page of samples; default: samples.html"
    _flag(inspect, "--html FILE", text, nargs="?", const="samples.html")

    audit = _command(commands, "audit", "find likely wrong labels and near-duplicates", json=True)
    _add_data_arguments(audit)
    _flag(audit, "--to DIR", "a new folder for the CSV and the review page; default: audit")
    _flag(audit, "--model NAME", "the model whose features are compared; default: facebook/dinov2-small")
    _flag(audit, "--image-size PIXELS", "default: 168", type=int)
    _flag(audit, "--address ADDRESS", _SPREADING)

    pack = _sweep_command(commands, "pack", "write a sweep's data as WebDataset shards or FFCV files")
    _flag(pack, "--to DIR", "a new folder", required=True)
    formats = ("webdataset", "ffcv")
    pack.add_argument(
        "--format", type=str.lower, choices=formats, default="webdataset", help="default: webdataset"
    )


def _add_data_arguments(parser: Parser) -> None:
    _flag(parser, "data DATA", _DATA)
    _set_flag(parser, "set a key of data, as in data.label_field=kind")
