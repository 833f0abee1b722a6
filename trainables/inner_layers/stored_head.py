"""A solved kernel head, and the way that it is kept among a checkpoint's weights."""

from typing import Literal, NamedTuple

import torch
from pydantic import BaseModel

from thawtune.trainables.inner_layers.kernel_head import KernelHead
from thawtune.trainables.inner_layers.taps import Tap
from thawtune.trainables.io.state_dicts import StateDict

Kernel = Literal["linear", "quadratic", "rbf"]  # only 0.6 has solved the last
KERNEL_HEAD = "kernel_head"  # the prefix of its tensors' names
_SPEC = f"{KERNEL_HEAD}.spec"


class HeadSpec(BaseModel, frozen=True):
    kernel: Kernel
    taps: tuple[Tap, ...]
    penalty: float
    unread: tuple[str, ...] = ()  # the layers that are not needed, as they come after the last tap

    def __str__(self) -> str:
        kind = "an RBF" if self.kernel == "rbf" else f"a {self.kernel}"
        return f"{kind} kernel on {', '.join(map(str, self.taps))}"


class StoredKernelHead(NamedTuple):
    spec: HeadSpec
    tensors: StateDict

    def module(self) -> KernelHead:
        return KernelHead([tap.model_dump() for tap in self.spec.taps], self.tensors)

    def as_weights(self) -> StateDict:
        """Return entries to add to a network's weights. The spec is one of them, so it cannot go astray."""
        spec = torch.tensor(list(self.spec.model_dump_json().encode()), dtype=torch.uint8)
        return {_SPEC: spec} | {f"{KERNEL_HEAD}.{name}": tensor for name, tensor in self.tensors.items()}


def has_kernel_head(weights: StateDict) -> bool:
    return _SPEC in weights


def split_off_kernel_head(weights: StateDict) -> tuple[StateDict, StoredKernelHead | None]:
    """Return the network's own weights, and the kernel head that was among them, if any."""
    if not has_kernel_head(weights):
        return weights, None
    prefix = f"{KERNEL_HEAD}."
    network = {name: tensor for name, tensor in weights.items() if not name.startswith(prefix)}
    tensors = {name.removeprefix(prefix): t for name, t in weights.items() if name.startswith(prefix)}
    spec = HeadSpec.model_validate_json(bytes(tensors.pop("spec").tolist()))
    return network, StoredKernelHead(spec, tensors)
