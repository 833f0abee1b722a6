"""Runs an ONNX model on the CPU."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import numpy as np
import torch

from thawtune.spaces.errors import InputError

_BATCH = 8


def import_onnx() -> tuple[ModuleType, ModuleType]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to Microsoft from its import on
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise InputError(f"ONNX: {error}. In thawtune's checkout, run: pip install '.[onnx]'") from None
    return onnx, onnxruntime


def has_onnx() -> bool:
    try:
        import_onnx()
    except InputError:
        return False
    return True


def new_session(model: bytes | str, threads: int) -> Any:
    """Open a model, given as its content or its path."""
    _, runtime = import_onnx()
    settings = runtime.SessionOptions()
    settings.log_severity_level = 4  # an error is raised as well
    settings.intra_op_num_threads = threads
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads hold the cores
    return runtime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


class OnnxRunner:
    """Gives each core some images of its own, which is faster than all cores on one batch.

    In int8 each image runs by itself. A batch shares its scales, so an answer would depend on the others.
    """

    def __init__(self, content: bytes, is_int8: bool = False) -> None:
        self._content = content
        self._batch = 1 if is_int8 else _BATCH
        self._sessions: dict[int, Any] = {}  # by their number of threads

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": {}}  # which cannot be copied

    def __call__(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        """Return the outputs by name."""
        cores = torch.get_num_threads()
        threads = 1 if len(images) >= cores else cores
        if threads not in self._sessions:
            self._sessions[threads] = new_session(self._content, threads)
        session = self._sessions[threads]

        def run(batch: torch.Tensor) -> Any:
            return session.run(None, {"images": batch.contiguous().numpy()})

        batches = images.split(min(self._batch, math.ceil(len(images) * threads / cores)))
        if threads == cores:
            rows = list(map(run, batches))
        else:
            with ThreadPoolExecutor(cores) as pool:
                rows = list(pool.map(run, batches))
        names = [output.name for output in session.get_outputs()]
        columns = map(np.concatenate, zip(*rows, strict=True))
        return dict(zip(names, map(torch.from_numpy, columns), strict=True))
