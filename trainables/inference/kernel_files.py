"""The files of an export with a kernel head.

None has a name that timm or transformers looks for, so that neither can load the backbone with a wrong head.
"""

import json

import safetensors.torch

from thawtune.trainables.inference.library_files import timm_config
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inner_layers.stored_head import HeadSpec, StoredKernelHead, split_off_kernel_head
from thawtune.trainables.inner_layers.taps import without_layers
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.storage import Folder

BACKBONE_WEIGHTS = "backbone.safetensors"
BACKBONE_CONFIG = "backbone.json"
HEAD_WEIGHTS = "head.safetensors"


def _saved(weights: StateDict) -> bytes:
    return safetensors.torch.save({name: tensor.contiguous().clone() for name, tensor in weights.items()})


def kernel_model_files(card: ModelCard, weights: StateDict) -> dict[str, bytes]:
    backbone, head = split_off_kernel_head(weights)
    assert head is not None
    files = {
        BACKBONE_WEIGHTS: _saved(without_layers(backbone, head.spec.unread)),
        HEAD_WEIGHTS: _saved(head.tensors),
    }
    if card.library == "timm":
        files[BACKBONE_CONFIG] = json.dumps(timm_config(card), indent=1).encode()
    elif card.library == "transformers":
        assert card.architecture is not None
        config = {key: value for key, value in card.architecture.config.items() if key != "_name_or_path"}
        files[BACKBONE_CONFIG] = json.dumps(config, indent=1).encode()
    return files


def read_kernel_model(folder: Folder, spec: HeadSpec) -> StateDict:
    head = StoredKernelHead(spec, safetensors.torch.load(folder.read(HEAD_WEIGHTS)))
    return safetensors.torch.load(folder.read(BACKBONE_WEIGHTS)) | head.as_weights()
