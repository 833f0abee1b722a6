"""The command line: its arguments, and how errors become exit statuses."""

import argparse
import importlib.metadata
import io
import os
import sys
from collections.abc import Sequence

from thawtune.spaces.errors import InputError, ThawtuneError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="thawtune", description="Finds how to fine-tune an image classifier."
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("thawtune"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, takes: str, json: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name, help=text, description=f"{text[0].upper()}{text[1:]}.", allow_abbrev=False
        )
        if takes == "sweep":
            sub.add_argument("sweep", metavar="SWEEP", help="a sweep file, or images to run the defaults on")
            sub.add_argument(
                "--set",
                action="append",
                default=[],
                metavar="KEY=VALUE",
                help="change a key, as in search.trials=8",
            )
        elif takes == "folder":
            sub.add_argument("folder", metavar="DIR", help="a run folder: a path or an s3:// address")
        if json:
            sub.add_argument("--json", action="store_true", help="print JSON")
        return sub

    run = command("run", "run a sweep", "sweep")
    run.add_argument(
        "--out", required=True, metavar="DIR", help="a new run folder: a path or an s3:// address"
    )
    run.add_argument("--no-cache", action="store_true", help="share neither frozen output nor epochs")
    resume = command("resume", "continue or extend a sweep", "folder")
    resume.add_argument("--trials", type=int, metavar="N", help="the number of trials in all")
    resume.add_argument("--time-budget", metavar="TIME", help="a new time budget, such as 30m")
    resume.add_argument("--data", metavar="PATH", help="where data.path is now, if it has moved")
    for sub in (run, resume):
        sub.add_argument("--address", help="join a Ray cluster: its head's HOST:PORT, or auto")
        sub.add_argument(
            "--reuse", action="append", metavar="OLD_DIR", help="take over an earlier sweep's epochs"
        )
        sub.add_argument("--ray-dashboard", action="store_true", help="serve the embedded Ray's dashboard")
        sub.add_argument("--quiet", action="store_true", help="print only notes and errors")
    command("plan", "check a sweep and show its data, layers and stages", "sweep", json=True)
    command("status", "list a sweep's trials", "folder", json=True)
    command("best", "show the best trial and its config", "folder", json=True)
    dashboard = command("dashboard", "serve TensorBoard and Optuna Dashboard on loopback", "folder")
    dashboard.add_argument(
        "--tensorboard-port", type=int, metavar="PORT", help="default: 6006, or any free one"
    )
    dashboard.add_argument("--optuna-port", type=int, metavar="PORT", help="default: 8080, or any free one")
    report = command("report", "write a self-contained HTML report", "folder")
    report.add_argument("--to", metavar="FILE", help="default: report.html in the run folder")
    export = command("export", "write the best model for shipping", "folder")
    export.add_argument("--to", required=True, metavar="MODEL", help="a new folder")
    averaging = export.add_mutually_exclusive_group()
    averaging.add_argument("--soup", action="store_true", help="average the best trials, where that helps")
    averaging.add_argument(
        "--swa", action="store_true", help="average the winner's last epochs, if that helps"
    )
    predict = command("predict", "classify images with an exported model", "", json=True)
    predict.add_argument("model", metavar="MODEL", help="what `export` wrote")
    predict.add_argument("paths", nargs="+", metavar="PATH", help="image files or folders")
    pack = command("pack", "write a sweep's data as WebDataset shards or FFCV files", "sweep")
    pack.add_argument("--to", required=True, metavar="DIR", help="a new folder")
    pack.add_argument("--format", type=str.lower, choices=("webdataset", "ffcv"), default="webdataset")
    command("profile", "tell whether the data or the model limits a trial", "sweep", json=True)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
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
