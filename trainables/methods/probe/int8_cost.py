"""Says where int8 is the quicker way to read a frozen network. Importing it loads no torch."""

import importlib.util
import math
import platform

from thawtune.spaces.factories import is_factory
from thawtune.trainables.models.info import ModelInfo

# How many times as fast int8 is as PyTorch in its fastest precision. See benchmarks/frozen_features.py.
_OVER_BF16 = 1.7
_OVER_FP32 = {"convolutions": 2.2, "matrix products": 1.4}
_SETUP_SECONDS_A_PARAMETER = 4e-7  # to trace and to quantise
_MAX_PARAMETERS = 400e6  # an ONNX file holds 2 GB


def seconds_in_int8(info: ModelInfo, pytorch_seconds: float) -> float:
    """Return the time of a pass on this CPU with its set-up, given its time in PyTorch, or infinity."""
    from thawtune.trainables.backend.numerics import gains_by_bf16

    has_runtime = all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime"))
    is_measured = platform.machine() in ("x86_64", "AMD64")
    # A user's own network may branch on its input, which a trace would not notice.
    if not has_runtime or not is_measured or is_factory(info.name) or info.parameters > _MAX_PARAMETERS:
        return math.inf
    kind = "convolutions" if info.layers.has_batch_norm else "matrix products"
    speed_up = _OVER_BF16 if gains_by_bf16("cpu") else _OVER_FP32[kind]
    return _SETUP_SECONDS_A_PARAMETER * info.parameters + pytorch_seconds / speed_up
