import contextlib
import os
import warnings

import pytest
import torch
from simulated_gpu import simulated_gpu


@pytest.fixture(autouse=True)
def _has_a_gpu(request):
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        if os.environ.get("THAWTUNE_NEEDS_GPU"):
            pytest.exit("PyTorch finds no CUDA device here.", 1)
        pytest.skip("needs a CUDA device")


@contextlib.contextmanager
def real_gpu():
    class Waits(list):
        def note(self, message, *where):
            if "synchronizing CUDA operation" in str(message):
                self.append(where[1:3])

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = (waits := Waits()).note
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(params=[simulated_gpu, pytest.param(real_gpu, marks=pytest.mark.gpu)])
def gpu(request):
    """For a `with` block. It yields a list, which gains an entry whenever the host waits for the GPU."""
    return request.param
