"""Finds what a trial's model needs to tell unknown images."""

import contextlib
from collections.abc import Callable

from thawtune.search.analysis.sweep_images import SweepImages
from thawtune.spaces.errors import DamagedFileError
from thawtune.spaces.layers import LayerMap
from thawtune.trainables.backend.cuda_build import best_device
from thawtune.trainables.inference.predictor import Predictor
from thawtune.trainables.inference.reference_features import features_of, taps_to_check
from thawtune.trainables.inner_layers.known_images import MAX_REFERENCES, KnownImages
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.io.tensor_files import read_tree

_MAX_HELD_OUT = 500


def stored_known_images(folder: Folder, checkpoint: str) -> KnownImages | None:
    """Return what a kernel head's trial has stored. No other has."""
    with contextlib.suppress(FileNotFoundError, DamagedFileError):
        return KnownImages.from_tree(read_tree(folder, checkpoint_file(checkpoint, "known")))
    return None


def _of_model(model: Predictor, layers: LayerMap, images: SweepImages) -> KnownImages:
    model.to(best_device())
    taps = taps_to_check(model, layers)
    references, held_out = (
        features_of(model, taps, (pixels for _, pixels in images.batches(split, limit, model.card.view)))
        for split, limit in (("train", MAX_REFERENCES), ("val", _MAX_HELD_OUT))
    )
    return KnownImages.of(taps, references, held_out)


def computed_known_images(
    build: Callable[[], Predictor],
    build_validated: Callable[[], Predictor] | None,
    layers: LayerMap,
    images: SweepImages,
) -> KnownImages:
    """Run the model on its data.

    A tuned refit has drawn the validation images towards the others. So its held-out distances are those of
    the trial as it was validated, which `build_validated` gives.
    """
    known = _of_model(build(), layers, images)
    if build_validated is None:
        return known
    return known._replace(held_out=_of_model(build_validated(), layers, images).held_out)
