"""Heat maps of the winner's mistakes, for the page."""

import contextlib
import itertools
from typing import Any

from thawtune.search.analysis.results import Results
from thawtune.search.page.thumbnails import Thumbnails
from thawtune.spaces.errors import ThawtuneError
from thawtune.trainables.data.decode.image import THUMBNAIL, UnreadableError, jpeg_address

_MAX_MAPS = 48  # each takes 82 forward passes


def _cases(groups: list[dict[str, Any]]) -> list[tuple[int, int]]:
    """Return samples with the output to explain: first the worst of each group, then the next worst."""
    by_group = []
    for group in groups:
        output = next(group[key] for key in ("target", "tag", "predicted") if key in group)
        by_group.append([(sample, output) for sample in group["samples"]])
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*by_group))
    return [case for case in in_turn if case is not None][:_MAX_MAPS]


def heat_maps_part(results: Results, thumbnails: Thumbnails, groups: list[dict[str, Any]]) -> dict[str, Any]:
    """Return small pictures by "sample output", and a note on them."""
    from thawtune.trainables.backend.cuda_build import best_device
    from thawtune.trainables.inference.heat_map import explained

    maps = {}
    try:
        model = results.best_model(refit=False).to(best_device())  # which made these mistakes
        for sample, output in _cases(groups):
            with contextlib.suppress(UnreadableError):
                image = explained(model, thumbnails.content(sample), results.classes[output])
                image.thumbnail((THUMBNAIL, THUMBNAIL))
                maps[f"{sample} {output}"] = jpeg_address(image)
    except (ThawtuneError, OSError):
        return {"heat": {}, "note": "There are no heat maps, since the winner cannot be run here."}
    return {"heat": maps, "note": "A heat map below an image shows what that answer rests on."}
