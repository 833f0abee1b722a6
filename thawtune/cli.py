"""The command line: its arguments, and how errors become exit statuses."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from thawtune.arguments import build_parser
from thawtune.spaces.errors import InputError, ThawtuneError


def script() -> NoReturn:
    """Run `main` as a whole process, with little garbage collection: most objects stay alive anyway."""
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
    arguments = build_parser().parse_args(argv, argparse.Namespace(is_own_process=argv is None))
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
