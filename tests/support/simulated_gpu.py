"""A second device that computes on the CPU, and notes each call at which a GPU would make the host wait.

Its tensors say that they are on `meta`. As with CUDA, they do not mix with the host's and are no arrays.
It knows nothing of kernels, of streams' order or of mixed precision.
"""

import contextlib
import types
from unittest import mock

import torch
from composer.devices import DeviceGPU
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from thawtune.trainables.backend import numerics, transfers

DEVICE, aten = torch.device("meta"), torch.ops.aten
_READS = (aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten._unique2)
_INDEXING = (aten.index, aten.index_put_, aten.index_put)
waits = []


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def record_stream(self, stream):
        pass

    def __repr__(self):
        return f"OnCard({self.held})"


def _run(func, args, kwargs):
    tensors, op = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)], func.overloadpacket
    on_gpu = {id(x.held): x for x in tensors if isinstance(x, OnCard)}
    on_host = [x for x in tensors if not isinstance(x, OnCard) and x.dim()]
    goes_to_gpu = kwargs["device"] == DEVICE if kwargs.get("device") else bool(on_gpu)
    if op in (aten._to_copy, aten.copy_):
        source, is_queued = (
            (args[1], any(args[2:])) if op == aten.copy_ else (args[0], kwargs.get("non_blocking"))
        )
        goes_to_gpu = isinstance(args[0], OnCard) if op == aten.copy_ else goes_to_gpu
        if isinstance(source, OnCard) != goes_to_gpu and not (is_queued and hasattr(source, "is_locked")):
            waits.append(f"a copy to the {'card' if goes_to_gpu else 'host'}")
    elif on_gpu and (op in _READS or (op in _INDEXING and (on_host or tensors[1].dtype == torch.bool))):
        waits.append(str(op))
    elif on_gpu and on_host:
        raise RuntimeError(f"{func}: expected all tensors to be on the same device")
    if not on_gpu and not goes_to_gpu:
        return func(*args, **kwargs)
    args, kwargs = tree_map_only(OnCard, lambda x: x.held, (args, kwargs))
    result = func(*args, **kwargs | ({"device": torch.device("cpu")} if kwargs.get("device") else {}))
    if not goes_to_gpu:
        return result
    return tree_map_only(torch.Tensor, lambda x: on_gpu[id(x)] if id(x) in on_gpu else OnCard(x), result)


class _Simulation(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _pinned(tensor):
    locked = tensor.clone()
    locked.is_locked = True
    return locked


def _from_values(values, *, device=None, make=torch.tensor, **settings):
    """`torch.tensor` would make a true meta tensor, past any dispatch."""
    return make(values, **settings).to(device)


@contextlib.contextmanager
def simulated_gpu(memory=10**9):
    """Yields the list of waits. A trial that is given a GPU gets this one, and has to ask for fp32."""
    autocast = torch.autocast
    stream = types.SimpleNamespace(record_event=lambda: None, wait_event=lambda event: None)
    cuda = {
        "get_device_name": lambda: "simulated",
        "get_device_properties": lambda: types.SimpleNamespace(total_memory=memory),
        "current_stream": lambda: stream,
        "stream": lambda stream: _Simulation(),  # a mode holds for one thread
    }
    with (
        mock.patch.object(numerics, "best_device", lambda: DEVICE.type),
        mock.patch.object(transfers, "_copy_stream", lambda: stream),
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.object(DeviceGPU, "__init__", lambda self, allow_tf32: setattr(self, "_device", DEVICE)),
        mock.patch.object(torch.Tensor, "pin_memory", _pinned),
        mock.patch.object(torch, "tensor", _from_values),
        mock.patch.object(torch, "autocast", lambda device, *a, **k: autocast("cpu", *a, **k)),
        mock.patch("torch.optim.adam._device_dtype_check_for_fused"),
        mock.patch("torch.optim.sgd._device_dtype_check_for_fused"),
        _Simulation(),
    ):
        waits.clear()
        yield waits
