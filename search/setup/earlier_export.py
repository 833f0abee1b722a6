"""Reads the export that a sweep starts from, and carries what it has learnt over to the new classes."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from thawtune.spaces.config import DEFAULTS, OPTIONAL_KEYS, Config, Value
from thawtune.spaces.data_version import DataVersion, DecodeSpec
from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.layers import LayerMap
from thawtune.spaces.plan import digest
from thawtune.spaces.resize import CENTRE_SQUARE
from thawtune.spaces.sweep import DEFAULT_EPOCHS, Data, Sweep
from thawtune.spaces.sweep_file import parse_yaml
from thawtune.trainables.data.catalog import Catalog, ordered_entries
from thawtune.trainables.data.loaders.bit_depth import measure_decoding
from thawtune.trainables.data.problem_choice import problem_of
from thawtune.trainables.data.seen_images import SEEN_IMAGES, SeenImages, short_hashes
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.data.splits.similarity import can_compare, thumbnails
from thawtune.trainables.inference.export_folder import (
    read_card,
    read_unknown_check,
    read_weights,
    stored_seen_images,
)
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inner_layers.stored_head import StoredKernelHead, split_off_kernel_head
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.io.tensor_files import tensors_digest, write_tree
from thawtune.trainables.methods.probe.solver.kernels import head_parameters, without_images
from thawtune.trainables.models.earlier_model import EARLIER_HEAD, EarlierModel
from thawtune.trainables.models.info import INPUTS, ModelInfo
from thawtune.trainables.problems.names import matched_names
from thawtune.trainables.problems.problem import Problem

# If the data has this share of the export's training images, the old classes are learnt again from those
# images.
_OPTIONAL_KEYS_OF_A_SCHEDULE = (
    "augment_strength",
    "flips",
    "colour_jitter",
    "cooldown_epochs",
    "average_weights",
)
_NEARLY_ALL = 0.9


def _stored_settings(folder: Folder) -> dict[str, Any]:
    """Return the export's sweep.yaml, which a user may have deleted or edited."""
    with contextlib.suppress(FileNotFoundError, InputError):
        settings = parse_yaml(folder.read("sweep.yaml"), "sweep.yaml")
        if isinstance(settings, dict) and isinstance(settings.get("data"), dict):
            return settings
    return {"data": {}}


def _card(folder: Folder, named_models: Sequence[str] = ()) -> ModelCard:
    """Read the card, with a stand-in for the folder that its model came from, if that is not here."""
    card = read_card(folder)
    if not os.path.isabs(card.model) or os.path.isdir(card.model):
        return card
    if card.kernel_head is None:
        return card.model_copy(update={"model": folder.location})
    source = next((name for name in named_models if os.path.isabs(name)), None)
    if source is None:
        raise InputError(
            "start_from: this export's backbone came from a folder that is not known here. Name that folder "
            "too, as in --set model=FOLDER."
        )
    return card.model_copy(update={"model": source})


def with_earlier_model(sweep: Sweep, location: str) -> Sweep:
    """Put the export's model before a fit's default candidates. One from a factory has to be named."""
    card = _card(Folder(location))
    if card.needs_code:
        return sweep
    return sweep.model_copy(update={"model": tuple(dict.fromkeys([card.model, *sweep.model]))})


@dataclass
class EarlierExport:
    folder: Folder
    card: ModelCard
    weights: StateDict  # of its network
    head: StoredKernelHead | None
    seen: SeenImages | None
    settings: dict[str, Any]
    is_tuned: bool = False  # known once its model has been built

    @classmethod
    def read(cls, sweep: Sweep, location: str) -> "EarlierExport":
        folder = Folder(location)
        card = _card(folder, sweep.model_names)
        if card.algorithms is not None:
            raise InputError(
                "start_from: algorithms have changed this model's layers, so it cannot be built anew."
            )
        if card.needs_code and card.model not in sweep.model_names:
            raise InputError(
                f"start_from: this export's model comes from the factory {card.model}. If you trust that "
                f"code, name it under `model`, as in --set model={card.model}."
            )
        weights, head = split_off_kernel_head(read_weights(folder, card))
        head = head and without_images(head)
        is_own_source = card.model == folder.location  # so that no pretrained weights show what was tuned
        return cls(
            folder, card, weights, head, stored_seen_images(folder), _stored_settings(folder), is_own_source
        )

    @property
    def is_from_pretrained(self) -> bool:
        return bool(self.settings.get("weights", "pretrained") == "pretrained")

    @property
    def truncated_to(self) -> int | None:
        """The depth to which its model has to be truncated. Its own folder has the truncated model."""
        return None if self.card.model == self.folder.location else self.card.truncated_to

    @property
    def decoding(self) -> DecodeSpec | None:
        """How it read images of more than 8 bits, if it had any."""
        is_measured = self.card.levels is not None and self.card.rules >= DataVersion.V3
        return self.card.view.decoding if is_measured else None

    def with_its_data_settings(self, sweep: Sweep) -> Sweep:
        """Read and resize the new data as the old was, unless the user has said otherwise."""
        card = self.card
        data = sweep.data
        if data.task not in ("auto", card.problem.task):
            raise InputError(
                f"data.task: the task of {self.folder.location} is {card.problem.task}; got {data.task}."
            )
        changes: dict[str, Any] = {"task": card.problem.task, "pages": data.pages or card.pages}
        if data.fit == "auto":
            fit = card.fit.removeprefix("floor_")
            changes["fit"] = "square" if fit == "crop" and card.resize == CENTRE_SQUARE else fit
        return sweep.model_copy(update={"data": data.model_copy(update=changes)})

    def find_copies(self, listing: Listing, data: Data) -> None:
        """Count among the images that it has seen those that were saved again, or resized, since."""
        if (
            self.seen is None
            or not len(self.seen.fingerprints)
            or not can_compare(listing.entries, listing.reader)
        ):
            return
        entries = ordered_entries(listing, problem_of(listing))
        training = [entry for entry in entries if entry.split == "train"]
        decoding = self.decoding or measure_decoding(training, listing, data)
        self.seen = self.seen.with_copies(entries, thumbnails(entries, listing.reader, decoding))

    def check_listing(self, listing: Listing) -> list[str]:
        """Return a warning if the export does not list its images. Without a given split, refuse it."""
        if self.seen is not None:
            return []
        unknown = f"{self.folder.location} has no {SEEN_IMAGES}, so its training images are not known."
        if not any(entry.split == "val" for entry in listing.entries):
            raise InputError(f"start_from: {unknown} Put images that are new to it in a validation split.")
        return [f"{unknown} If the validation or test split has any, the scores are too high."]

    def matches(self, problem: Problem) -> dict[int, int]:
        """Return the place of each new output that the export has too, and its place there."""
        try:
            found = matched_names(problem.classes, self.card.classes, problem.nouns[0])
        except InputError:  # there is none
            return {}
        return {place: found[name] for place, name in enumerate(problem.classes) if name in found}

    def check_classes(self, sweep: Sweep, catalog: Catalog) -> None:
        """Refuse data that would make the model forget a class, unless the user has listed the classes."""
        problem = catalog.problem
        kept = set(self.matches(problem).values())
        lost = [name for place, name in enumerate(self.card.classes) if place not in kept]
        if lost and sweep.data.classes is None and not sweep.data.label_fields[1:]:
            key = "data.classes" if problem.task == "multiclass" else "data.label_field or data.classes"
            raise InputError(
                f"start_from: the data lacks these {problem.nouns[1]} of the earlier model, which the new "
                f"one would not know: {first_few(lost)}. Add some images of each; or, to drop them, list "
                f"the others under {key}."
            )

    def lacks_validation(self, catalog: Catalog) -> bool:
        """Return whether most of its classes have no validation image."""
        counts = catalog.counts("val")[list(self.matches(catalog.problem))]
        return catalog.problem.task == "multiclass" and 2 * np.count_nonzero(counts) < len(counts)

    def _carried_over(
        self, weight: torch.Tensor, bias: torch.Tensor | None, problem: Problem
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return a last layer for the new outputs, in the units of their loss. An added one has zeros."""
        rows = torch.cat(
            [weight, (weight.new_zeros(len(weight)) if bias is None else bias)[:, None]], 1
        ).double()
        if self.card.scaling is not None:
            factors, offsets = (torch.tensor(part, dtype=torch.float64) for part in self.card.scaling)
            rows *= factors[:, None]
            rows[:, -1] += offsets
        if problem.task == "multiclass":  # so that a new class starts as likely as the mean old one
            rows -= rows.mean(0)
        carried = rows.new_zeros(len(problem.classes), rows.shape[1])
        for new, old in self.matches(problem).items():
            carried[new] = rows[old]
            if problem.scaling is not None:
                carried[new, -1] -= problem.scaling.offsets[new]
                carried[new] /= problem.scaling.factors[new]
        return carried[:, :-1].float().contiguous(), carried[:, -1].float().contiguous()

    def put_into(self, network: nn.Module, layers: LayerMap, problem: Problem, size: int) -> None:
        """Give a new network the export's weights. At another size it keeps its position embeddings."""
        state = network.state_dict()
        linears = (layers.classifier, *layers.twins)
        body = {
            name: tensor for name, tensor in self.weights.items() if name.rpartition(".")[0] not in linears
        }
        fitting = {name: t for name, t in body.items() if name in state and state[name].shape == t.shape}
        if size == self.card.image_size and (strangers := body.keys() - fitting.keys()):
            raise InputError(
                f"start_from: {self.card.model} has changed since that export, in {min(strangers)}."
            )
        self.is_tuned |= any(not torch.equal(state[name], tensor) for name, tensor in fitting.items())
        for linear in linears if self.head is None else ():
            weight, bias = f"{linear}.weight", f"{linear}.bias"
            fitting[weight], fitting[bias] = self._carried_over(
                self.weights[weight], self.weights.get(bias), problem
            )
        network.load_state_dict({name: fitting.get(name, tensor) for name, tensor in state.items()})

    def _schedule(self) -> dict[str, Value] | None:
        config = self.card.config
        if config.get("probe"):
            return None
        left_out = {*OPTIONAL_KEYS, "model"}.difference(_OPTIONAL_KEYS_OF_A_SCHEDULE)
        schedule = {key: config[key] for key in DEFAULTS if key in config and key not in left_out}
        schedule["train_epochs"] = self.settings.get("epochs", DEFAULT_EPOCHS)
        schedule["augment"] = config.get("augment") or self.settings["data"].get("augment", "flip")
        if schedule.get("head_mode") == "replace":  # which would throw the classifier away
            schedule["head_epoch"] = None
        with contextlib.suppress(InputError):
            Config.from_flat(schedule)
            return schedule
        return None

    def _lacks_old_images(self, catalog: Catalog) -> bool:
        if self.seen is None:
            return True
        present = short_hashes(entry.digest for entry in catalog.splits["train"].entries)
        return bool(np.isin(self.seen.trained, present).mean() < _NEARLY_ALL)

    def _head_fits(self, sweep: Sweep, catalog: Catalog, info: ModelInfo) -> bool:
        if self.head is None or self.head.spec.kernel == "linear" or not sweep.search.max_params:
            return True
        directions, features = self.head.tensors["basis"].shape
        parameters = head_parameters(features, len(catalog.classes), directions)
        return parameters <= info.room_for_head(sweep.search.max_params)

    def summary(self, sweep: Sweep, catalog: Catalog, info: ModelInfo | None) -> EarlierModel:
        """`info` is that of its model at its size, if the sweep has that."""
        head_tensors = {} if self.head is None else self.head.as_weights()
        images = [] if self.seen is None else [part.tolist() for part in self.seen]
        return EarlierModel(
            model=self.card.model,
            image_size=self.card.image_size,
            digest=digest(tensors_digest(self.weights | head_tensors), images),
            known=tuple(self.matches(catalog.problem)),
            schedule=self._schedule(),
            is_tuned=self.is_tuned,
            has_kernel_head=self.head is not None,
            keeps_head=info is not None
            and self._lacks_old_images(catalog)
            and self._head_fits(sweep, catalog, info),
        )

    def store(self, folder: Folder, problem: Problem) -> None:
        """Write what workers need of it. Its network is among the starting weights."""
        if self.seen is not None:
            self.seen.write(Folder(folder / INPUTS))
        check = read_unknown_check(self.folder, self.card)
        tree: dict[str, Any] = {"head": {}, "typical": [] if check is None else check.typical_features()}
        if self.head is not None:
            tensors = dict(self.head.tensors)
            tensors["weight"], tensors["bias"] = self._carried_over(
                tensors["weight"], tensors["bias"], problem
            )
            if (products := tensors.get("products")) is not None:
                rows, _ = self._carried_over(products.flatten(1), None, problem)
                tensors["products"] = rows.view(-1, *products.shape[1:])
            tree["head"] = StoredKernelHead(self.head.spec, tensors).as_weights()
        write_tree(folder, EARLIER_HEAD, tree)
