"""Heat maps of the winner's mistakes, for the page."""

import contextlib
from typing import Any

from thawtune.search.analysis.results import Results
from thawtune.search.reports.page.mistake_pictures import MistakePictures
from thawtune.search.reports.page.mistakes_part import in_turn
from thawtune.spaces.errors import ThawtuneError
from thawtune.trainables.data.decode.image import UnreadableError, jpeg_address

_MAX_MAPS = 48  # each takes 82 forward passes
_SIDE = 320


def _output(group: dict[str, Any]) -> int:
    """Return the class, tag or target to explain."""
    return next(int(group[key]) for key in ("target", "tag", "predicted") if key in group)


def heat_maps_part(
    results: Results, pictures: MistakePictures, groups: list[dict[str, Any]]
) -> dict[str, Any]:
    """Return small pictures by "sample output", and a note on them."""
    from thawtune.trainables.backend.cuda_build import best_device
    from thawtune.trainables.inference.heat_map import explained

    maps = {}
    try:
        model = results.best_model(refit=False).to(best_device())  # which made these mistakes
        for group, sample in in_turn(groups)[:_MAX_MAPS]:
            output = _output(group)
            with contextlib.suppress(UnreadableError):
                image = explained(model, pictures.content(sample), results.classes[output])
                image.thumbnail((_SIDE, _SIDE))
                maps[f"{sample} {output}"] = jpeg_address(image)
    except (ThawtuneError, OSError):
        return {"heat": {}, "note": "There are no heat maps, since the winner cannot be run here."}
    return {"heat": maps, "note": "A heat map below an image shows what that answer rests on."}
