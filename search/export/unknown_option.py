"""Gives an export its check for unknown images, and says what that will do."""

from typing import Any, NamedTuple

from thawtune.search.analysis.results import Results
from thawtune.search.analysis.unknown_images import stored_known_images
from thawtune.search.export.chosen_model import ChosenModel, ExportOptions
from thawtune.search.store.image_list import stored_groups
from thawtune.spaces.errors import InputError, ThawtuneError
from thawtune.spaces.section import normalize_word
from thawtune.trainables.inner_layers.known_images import StoredCheck
from thawtune.trainables.inner_layers.stored_head import has_kernel_head
from thawtune.trainables.problems.calibration import parsed_share
from thawtune.trainables.user_code import matched_factories

_MAX_SHARE = 0.5
_WITHOUT = "It has no check for unknown images."


def wanted_share(given: Any) -> float:
    """Return the share of the model's own kind of images to flag. 0 stands for no check."""
    share = 0.0 if given is None or normalize_word(given) in ("none", "off") else parsed_share(given)
    if not 0 <= share <= _MAX_SHARE:
        raise InputError(f"unknown: give a share of up to 50%, such as 0.05 or 5%, or none; got {given}.")
    return share


def _needs_trust(results: Results, chosen: ChosenModel, options: ExportOptions) -> bool:
    """Return whether running the model would import code that nobody has asked to import."""
    if options.trust_code or options.onnx:
        return False
    checkpoint = (chosen.refit or chosen.trial.best).checkpoint
    if has_kernel_head(chosen.weights) and stored_known_images(results.folder.files, checkpoint) is not None:
        return False
    given = matched_factories(results.sweep, results.factories)
    return not all(given.get(name) or given.get(key) for key, name in chosen.card.factories.items())


class CheckOutcome(NamedTuple):
    check: StoredCheck | None
    sentence: str  # for the model card too
    why_not: str = ""  # it may name the user's paths


def unknown_check(
    results: Results, chosen: ChosenModel, options: ExportOptions, share: float
) -> CheckOutcome:
    if not share:
        return CheckOutcome(None, _WITHOUT)
    if _needs_trust(results, chosen, options):
        return CheckOutcome(None, _WITHOUT, "For one, the export has to run your factory: add --trust-code.")
    try:
        known = results.known_images(chosen.trial, chosen.weights, chosen.refit)
    except ThawtuneError as error:
        cause = str(error).removeprefix("data.path: ").partition(". ")[0].rstrip(".")
        return CheckOutcome(None, _WITHOUT, f"That takes a pass over its data, but {cause}.")
    groups = stored_groups(results.folder.files, "val")
    check = known.check(share, groups)
    images = len(known.held_out)
    independent = known.independent_count(groups)
    related = "" if independent == images else f", which count as {independent:,} unrelated ones"
    sentence = (
        "It calls an image unknown if it is far from the training images. Expect that for "
        f"{check.spec.share:.1%} of its own kind, going by {images:,} validation images{related}."
    )
    if (independent + 1) * share < 1:
        sentence += " They are too few for a lower share."
    return CheckOutcome(check, sentence)
