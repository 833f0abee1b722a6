"""The command line: its arguments, and how errors become exit statuses."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from thawtune import __version__
from thawtune.spaces.errors import InputError, ThawtuneError

_DATA = "a folder or zip of images, a table, shards, or a sweep file that names them"


def _flag(parser: Any, usage: str, text: str, **settings: Any) -> None:
    """`usage` is as in "--out DIR". A flag that is shown without a value is a switch."""
    name, _, value = usage.partition(" ")
    settings |= {"metavar": value} if value else {"action": "store_true"}
    parser.add_argument(name, help=text, **settings)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("thawtune", description="Finds how to fine-tune an image classifier.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, takes: str, json: bool = False) -> argparse.ArgumentParser:
        description = f"{text[0].upper()}{text[1:]}."
        sub = commands.add_parser(name, help=text, description=description, allow_abbrev=False)
        if takes == "sweep":
            _flag(sub, "sweep SWEEP", "a sweep file, or images to run the defaults on")
            _flag(sub, "--set KEY=VALUE", "change a key, as in search.trials=8", action="append", default=[])
        elif takes == "folder":
            _flag(sub, "folder DIR", "a run folder: a path or an s3:// address")
        if json:
            _flag(sub, "--json", "print JSON")
        return sub

    fit = command("fit", "find the best model for some images in a given time", "")
    _flag(fit, "data DATA", _DATA)
    _flag(fit, "--time-budget TIME", "for the whole command, such as 6m; by default it goes by the data")
    _flag(fit, "--max-latency TIME", "for one image on this machine, such as 20ms")
    _flag(fit, "--max-params COUNT", "such as 25M")
    _flag(fit, "--no-refit", "do not train the winner again on the training and validation images")
    _flag(fit, "--set KEY=VALUE", "pin a key, as in model=facebook/dinov2-small", action="append", default=[])
    run = command("run", "run a sweep", "sweep")
    for sub in (fit, run):
        _flag(sub, "--out DIR", "a new run folder: a path or an s3:// address", required=True)
    _flag(run, "--no-cache", "share neither frozen output nor epochs")
    resume = command("resume", "continue or extend a sweep", "folder")
    _flag(resume, "--trials N", "the number of trials in all", type=int)
    _flag(resume, "--time-budget TIME", "a new time budget, such as 30m")
    _flag(resume, "--data PATH", "where data.path is now, if it has moved")
    for sub in (fit, run, resume):
        _flag(sub, "--address ADDRESS", "join a Ray cluster: its head's HOST:PORT, or auto")
        _flag(sub, "--reuse OLD_DIR", "take over an earlier sweep's epochs", action="append")
        _flag(sub, "--ray-dashboard", "serve the embedded Ray's dashboard")
        _flag(sub, "--quiet", "print only notes and errors")
    stop = command("stop", "end a sweep after its current epochs, and leave it resumable", "folder")
    _flag(stop, "--trial N", "end only this trial, for good", type=int)
    command("plan", "check a sweep and show its data, layers and stages", "sweep", json=True)
    command("status", "list a sweep's trials", "folder", json=True)
    command("best", "show the best trial and its config", "folder", json=True)
    dashboard = command("dashboard", "serve a live page of the sweep on loopback", "folder")
    _flag(dashboard, "--port PORT", "default: 8400, or any free one", type=int)
    _flag(dashboard, "--tensorboard-port PORT", "default: 6006, or any free one", type=int)
    _flag(dashboard, "--optuna-port PORT", "default: 8080, or any free one", type=int)
    report = command("report", "write that page as one offline file", "folder")
    _flag(report, "--to FILE", "default: report.html in the run folder")
    _flag(report, "--no-images", "leave out the wrong images, for a report that will be passed on")
    export = command("export", "write the best model for shipping", "folder")
    _flag(export, "--to MODEL", "a new folder", required=True)
    _flag(export, "--no-refit", "of a fit, take the winner as it was validated")
    averaging = export.add_mutually_exclusive_group()
    _flag(averaging, "--soup", "average the best trials, where that helps")
    _flag(averaging, "--swa", "average the winner's last epochs, if that helps")
    _flag(averaging, "--trial N", "take this trial in place of the winner", type=int)
    _flag(export, "--onnx", "add model.onnx, checked against PyTorch")
    _flag(export, "--no-calibration", "leave the probabilities as they were trained")
    errors = command("errors", "list the winner's wrong validation images", "folder", json=True)
    _flag(errors, "--trial N", "those of this trial", type=int)
    compare = command("compare", "set the winners of several sweeps side by side", "", json=True)
    _flag(compare, "folders DIR", "two run folders or more", nargs="+")
    evaluate = command("evaluate", "score an exported model on labelled images", "", json=True)
    _flag(evaluate, "model MODEL", "what `export` wrote")
    audit = command("audit", "find likely wrong labels and near-duplicates", "", json=True)
    for sub in (evaluate, audit):
        _flag(sub, "data DATA", _DATA)
        _flag(
            sub, "--set KEY=VALUE", "a key of data, as in data.label_field=kind", action="append", default=[]
        )
    _flag(evaluate, "--split NAME", "train, val, test or all; by default val, else test, else all")
    for sub in (export, evaluate):
        _flag(sub, "--precision SHARE", "find the probability above which so many are right", default="95%")
    _flag(audit, "--to DIR", "a new folder for the CSV and the page; default: audit")
    _flag(audit, "--model NAME", "whose features to go by; default: facebook/dinov2-small")
    _flag(audit, "--image-size PIXELS", "default: 168", type=int)
    predict = command("predict", "classify images with an exported model", "", json=True)
    _flag(predict, "model MODEL", "what `export` wrote")
    _flag(predict, "paths PATH", "image files or folders", nargs="+")
    for sub in (evaluate, predict):
        _flag(sub, "--trust-code", "import and run the factories that the export names")
    _flag(predict, "--csv FILE", "write the predictions there")
    _flag(predict, "--top K", "give the K likeliest classes", type=int)
    pack = command("pack", "write a sweep's data as WebDataset shards or FFCV files", "sweep")
    _flag(pack, "--to DIR", "a new folder", required=True)
    pack.add_argument("--format", type=str.lower, choices=("webdataset", "ffcv"), default="webdataset")
    command("profile", "tell whether the data or the model limits a trial", "sweep", json=True)
    return parser


def script() -> NoReturn:
    """`main` as a whole process. A sweep's libraries make a million objects, of which none is garbage."""
    statuses: list[int] = []

    def leave() -> None:  # Python would take two seconds more to dismantle them
        for status in statuses:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    if sys.argv[1:2] in (["fit"], ["run"], ["resume"]):
        gc.set_threshold(200_000)
        atexit.register(leave)  # before the libraries register theirs, so it runs after those
    statuses.append(main())
    sys.exit(statuses[0])


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv, argparse.Namespace(is_own_process=argv is None))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        from thawtune import commands

        getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except ThawtuneError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as in `thawtune status DIR | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0
