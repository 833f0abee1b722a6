"""Runs the driver's own work on a GPU in a child, since a process keeps its CUDA context until it ends."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

Run = Callable[..., Any]  # takes a function and its arguments, and returns the function's result


@contextlib.contextmanager
def gpu_process() -> Iterator[Run]:
    """Yield a way to call functions that may use a GPU. Without a GPU they run in this process."""
    from thawtune.trainables.backend import cuda_build  # which imports PyTorch

    if cuda_build.best_device() == "cpu":
        yield lambda function, *arguments: function(*arguments)
        return
    import loky  # unlike multiprocessing, it does not run the user's script again in the child

    with loky.ProcessPoolExecutor(1) as child:
        yield lambda function, *arguments: child.submit(function, *arguments).result()
