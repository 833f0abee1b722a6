"""What an exception in a worker means for its trial."""

import re
import traceback

import torch

from thawtune.spaces.errors import StorageError, ThawtuneError
from thawtune.trainables.learners.divergence import Diverged
from thawtune.trainables.messages.job import Failure

# NVIDIA's libraries take memory beside PyTorch's allocator, and their errors are plain RuntimeErrors.
_NO_MEMORY = re.compile(
    r"can't allocate memory|out of memory|CU[A-Z]+_\w*ALLOC(ATION)?_FAILED"
    r"|CU(BLAS|DNN)_STATUS_NOT_INITIALIZED"  # no room for a handle
    r"|[Uu]nable to find (a valid cuDNN algorithm|an engine to execute)"  # nor for any workspace
)


def failure_of(error: Exception) -> Failure:
    """Classify an error. Raise it if the process is unusable, so that Ray Tune starts another."""
    if isinstance(error, Diverged):
        return Failure("diverged", str(error))
    if isinstance(error, ThawtuneError):
        return Failure("storage" if isinstance(error, StorageError) else "error", str(error))
    cause = str(error).strip().partition("\n")[0]
    trace = "".join(traceback.format_exception(error))
    message = f"{type(error).__name__}: {cause}"
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or _NO_MEMORY.search(message):
        return Failure("memory", message, trace)
    if "CUDA error" in message:
        raise RuntimeError(cause) from error  # the driver quotes the last line, where CUDA has only advice
    # gloo raises a plain RuntimeError when another rank has gone.
    is_lost = isinstance(error, torch.distributed.DistError) or "/gloo/" in message
    return Failure("lost" if is_lost else "error", message, trace)
