"""A sweep with its data and its models, ready to be stored in a run folder and given to workers."""

import uuid
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from thawtune import __version__
from thawtune.search.setup.gpu_shares import allocation_for
from thawtune.search.setup.model_inspector import ModelInspector
from thawtune.search.setup.teacher import examine_teacher
from thawtune.search.store.cleanup import has_inputs
from thawtune.search.store.records import Goal, SweepRecord, now
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import Config
from thawtune.spaces.grid import Grid
from thawtune.spaces.plan import Plan
from thawtune.spaces.resize import CENTRE_SQUARE
from thawtune.spaces.scope import scope_of
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.gpu_process import gpu_process
from thawtune.trainables.backend.hardware import Allocation, Node
from thawtune.trainables.cache.cache_budget import frozen_depth
from thawtune.trainables.data.catalog import Catalog, checked_catalog, draft_catalog
from thawtune.trainables.data.loaders.split import Split, images_hash
from thawtune.trainables.data.sources.data_frames import has_data_frames, store_data_frames
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.data.unlabelled import unlabelled_split
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Job, plan_for
from thawtune.trainables.models.earlier_model import EarlierModel, earlier_scores_file
from thawtune.trainables.models.info import ModelInfo, Models
from thawtune.trainables.user_code import Factories, ShippedCode

if TYPE_CHECKING:
    from torch import nn

    from thawtune.search.setup.earlier_export import EarlierExport

_MAX_UNLABELLED = 20_000  # in a fit
MAX_COMPARED = 10_000  # the images on which an earlier model is scored


def first_draft(listing: Listing, sweep: Sweep, earlier: "EarlierExport | None") -> Catalog:
    if earlier is None:
        return draft_catalog(listing, sweep.data, sweep.seed)
    return draft_catalog(listing, sweep.data, sweep.seed, earlier.decoding, earlier.seen)


def decode_for_first_trials(
    draft: Catalog, listing: Listing, sweep: Sweep, models: list[ModelInfo]
) -> Catalog:
    """Check that every image can be read, and leave it in the node cache as the first trials need it."""
    view = models[0].view(draft.fit, draft.decoding)
    return checked_catalog(draft, listing, sweep.data, view, scope_of(sweep).first_augment())


@dataclass
class PreparedSweep:
    sweep: Sweep
    code_folder: str | None
    listing: Listing
    catalog: Catalog
    factories: Factories
    models: Models
    goal: Goal
    warnings: list[str]
    networks: "dict[SizedModel, nn.Module]" = field(default_factory=dict)  # with their starting weights
    is_reopened: bool = False
    has_more_models: bool = False  # which the strategy adds after the first trial
    teacher: ModelInfo | None = None
    earlier: EarlierModel | None = None
    earlier_export: "EarlierExport | None" = None  # of a new sweep
    compared_images: int = MAX_COMPARED  # the most images of a split on which that export is scored

    def __post_init__(self) -> None:
        self.grid = Grid(self.sweep, self.compile) if self.sweep.search.algorithm == "grid" else None

    def compile(self, config: Config) -> Plan:
        return plan_for(config, self.sweep, self.models[self.sweep.backbone(config).sized_model])

    def add_teacher(self, sized: SizedModel) -> None:
        if sized in self.models:
            self.teacher = self.models[sized]
            return
        self.teacher, self.networks[sized] = examine_teacher(self.sweep, sized, self.catalog)
        if self.catalog.reader == "beton":  # whose pictures are cut already
            self.teacher = self.teacher.model_copy(update={"resize": CENTRE_SQUARE})

    def _unlabelled(self) -> Split | None:
        folder = self.sweep.data.unlabelled
        if folder is None or self.teacher is None:
            return None
        wanted = max(count or 0 for count in self.sweep.full_space.extremes("distil"))
        return unlabelled_split(folder, self.catalog, wanted or _MAX_UNLABELLED)

    def restore_inputs(self, folder: Folder) -> None:
        """Build again the models whose starting weights a finished fit has deleted."""
        inspector = ModelInspector(self.sweep, self.catalog, self.factories)
        for sized, info in self.models.items():
            if sized not in self.networks and not has_inputs(folder, info):
                self.networks[sized] = inspector.network_of(info)
        if self.teacher is not None and not has_inputs(folder, self.teacher):
            self.add_teacher(self.teacher.sized_model)

    def record(self, location: str) -> SweepRecord:
        return SweepRecord(
            id=uuid.uuid4().hex,
            version=__version__,
            created_at=now(),
            location=location,
            sweep=self.sweep.plain(),
            code_folder=self.code_folder if self.factories else None,
            goal=self.goal,
            problem=self.catalog.problem,
            images={name: len(split) for name, split in self.catalog.splits.items()},
            data_fingerprint=self.catalog.fingerprint,
            models=list(self.models.values()),
            teacher=self.teacher,
            earlier=self.earlier,
            warnings=self.warnings,
            split_notes=self.catalog.split_notes,
            levels=self.catalog.decoding.levels,
            pages=self.catalog.decoding.pages,
            decoding_rules=self.catalog.decoding.version,
            image_hashes={name: images_hash(split.entries) for name, split in self.catalog.splits.items()},
        )

    def store_inputs(self, folder: Folder) -> None:
        """Write the starting weights, and a Dataset or a DataFrame, where workers and a resume find them."""
        from thawtune.trainables.data.sources.datasets import store_listing
        from thawtune.trainables.io.tensor_files import write_tree
        from thawtune.trainables.models.initial_weights import starting_files

        files: dict[str, Any] = {}
        for model, network in self.networks.items():
            info = self.models.get(model) or self.teacher
            assert info is not None
            files |= starting_files(info, network)
        for file, weights in files.items():
            write_tree(folder, file, weights)
        if has_data_frames(self.sweep.data):
            self.sweep = self.sweep.model_copy(update={"data": store_data_frames(self.sweep.data, folder)})
        elif self.sweep.data.dataset is not None and not self.is_reopened:
            self.listing = store_listing(self.listing, folder)
            draft = first_draft(self.listing, self.sweep, self.earlier_export)
            self.catalog = decode_for_first_trials(
                draft, self.listing, self.sweep, list(self.models.values())
            )

    def store_earlier_model(self, folder: Folder) -> None:
        """Write what the workers and the verdict need of the export that a new sweep starts from."""
        if self.earlier_export is None or self.earlier is None:
            return
        from thawtune.search.setup.earlier_scores import earlier_scores

        self.earlier_export.store(folder, self.catalog.problem)
        with gpu_process() as run:
            by_split = run(
                earlier_scores, self.earlier_export, self.catalog, self.factories, self.compared_images
            )
        for split, scores in by_split.items():
            scores.write(folder, earlier_scores_file(split))

    def allocation(self, nodes: list[Node], free_gpu_bytes: int) -> Allocation:
        configs = len(self.grid) if self.grid else scope_of(self.sweep).config_count()
        trials = min(self.sweep.search.trial_limit, configs)
        return allocation_for(self.sweep, self.models, trials, nodes, free_gpu_bytes)

    def job(self, sweep_id: str, folder: Folder, allocation: Allocation) -> Job:
        depths = None
        if self.grid is not None and self.grid.is_one_batch:
            stages = {}
            for plan in self.grid.first:
                model = self.sweep.backbone(plan.config).sized_model
                for stage in plan.stages:
                    stages[model, stage.key] = (stage, self.models[model].layers)
            depths = frozenset(frozen_depth(stage, layers) for stage, layers in stages.values())
        plain = Sweep(**self.sweep.plain())
        code = ShippedCode.of(self.factories)
        sources = (self.teacher, self._unlabelled(), self.earlier)
        return Job(plain, sweep_id, folder, self.catalog, self.models, code, allocation, depths, *sources)
