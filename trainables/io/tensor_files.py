"""Stores nested dicts and lists of tensors as one safetensors file with a checksum, without pickle."""

import json
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
import xxhash

from thawtune.spaces.errors import DamagedFileError
from thawtune.trainables.backend.transfers import to_host
from thawtune.trainables.io.formats import VERSIONS, if_damaged, read_safetensors
from thawtune.trainables.io.storage import Folder, is_remote


def tensors_digest(tensors: dict[str, torch.Tensor]) -> str:
    state = xxhash.xxh3_128()
    for name in sorted(tensors):
        tensor = tensors[name].detach().cpu().contiguous()
        state.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
        # Not `reshape`: a single element counts as contiguous with any stride.
        flat = tensor.as_strided([tensor.numel()], [1])
        state.update(flat.view(torch.uint8).numpy().data)
    return state.hexdigest()


@dataclass(frozen=True)
class PackedTree:
    """A tree that is ready to be written, with its tensors on the host."""

    shape: str
    tensors: dict[str, torch.Tensor]

    @classmethod
    def of(cls, tree: Any, copy: bool = False) -> "PackedTree":
        """Pack a tree. With `copy`, the tree may be changed afterwards."""
        tensors: dict[str, torch.Tensor] = {}
        shape = json.dumps(_pack(tree, tensors))
        tensors = to_host(tensors, copy)
        storages = set()
        for name, tensor in tensors.items():
            if tensor.untyped_storage().data_ptr() in storages:  # safetensors refuses tied weights
                tensors[name] = tensor.clone()
            storages.add(tensor.untyped_storage().data_ptr())
        return cls(shape, tensors)

    def write(self, folder: Folder, name: str) -> int:
        """Write the tree, and return the size of the file."""
        tensors = self.tensors
        metadata = {
            "format": str(VERSIONS["tensors"]),
            "tree": self.shape,
            "checksum": tensors_digest(tensors),
        }
        if is_remote(folder.location):
            content = safetensors.torch.save(tensors, metadata)
            folder.write(name, content)
            return len(content)

        def save(path: str) -> None:  # straight from the tensors, which is several times faster
            try:
                safetensors.torch.save_file(tensors, path, metadata)
            except safetensors.SafetensorError as error:
                raise OSError(str(error)) from error
            os.chmod(path, os.stat(os.path.dirname(path)).st_mode & 0o666)  # it is made for its owner alone

        folder.write_local(name, save)
        return os.path.getsize(folder / name)


def write_tree(folder: Folder, name: str, tree: Any) -> int:
    """Write a tree, and return the size of the file."""
    return PackedTree.of(tree).write(folder, name)


def read_tree(folder: Folder, name: str) -> Any:
    damaged = DamagedFileError(f"{folder / name} is damaged.")
    with if_damaged(damaged):
        content, metadata = read_safetensors(folder, name, "tensors")
        tensors = safetensors.torch.load(content)
        if metadata["checksum"] != tensors_digest(tensors):
            raise damaged
        return _unpack(json.loads(metadata["tree"]), tensors)


def _pack(node: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(node, np.ndarray):
        return {"array": _pack(torch.from_numpy(node.copy()), tensors)}
    if isinstance(node, torch.Tensor):
        tensor = node.detach()
        # Kept in the order that it has in memory, which saves a transposing copy of every kernel.
        is_channels_last = tensor.dim() == 4 and not tensor.is_contiguous()
        name = str(len(tensors))
        tensors[name] = (tensor.permute(0, 2, 3, 1) if is_channels_last else tensor).contiguous()
        return {"channels_last" if is_channels_last else "tensor": name}
    if isinstance(node, dict):
        return {"dict": [_pack(list(item), tensors) for item in node.items()]}
    if isinstance(node, tuple):
        return {"tuple": _pack(list(node), tensors)}
    if isinstance(node, list):
        return [_pack(item, tensors) for item in node]
    if isinstance(node, np.generic):
        return node.item()
    if node is None or isinstance(node, bool | int | float | str):
        return node
    raise TypeError(
        f"a checkpoint cannot hold a {type(node).__name__}: state_dict() may return "
        "tensors, arrays, numbers and text, in dicts, lists and tuples"
    )


def _unpack(node: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(node, list):
        return [_unpack(item, tensors) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "channels_last":
        return tensors[content].permute(0, 3, 1, 2)
    inner = _unpack(content, tensors)
    if kind == "array":
        return inner.numpy()
    return tuple(inner) if kind == "tuple" else dict(inner)
