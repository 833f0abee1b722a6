"""Scores the export that a sweep starts from, on the images that will score the new model."""

import numpy as np

from thawtune.search.setup.earlier_export import EarlierExport
from thawtune.trainables.backend.cuda_build import best_device
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.loaders.single_pass import read_split
from thawtune.trainables.inference.export_folder import read_export
from thawtune.trainables.problems.scores import Scores, join_scores
from thawtune.trainables.user_code import Factories

# The logit of a class or a tag that the earlier model does not have.
_NEVER = -1e4


def earlier_scores(
    earlier: EarlierExport, catalog: Catalog, factories: Factories, max_images: int
) -> dict[str, Scores]:
    """Return its scores on a sample of the validation and of the test split, with the new outputs."""
    model = read_export(earlier.folder.location, factories, trust_code=False).to(best_device())
    score = model.scorer(tells_unknown=False)
    problem = catalog.problem
    matches = earlier.matches(problem)
    names = [name for name in ("val", "test") if name in catalog.splits]
    found: dict[str, Scores] = {}
    for name in names:
        split = catalog.splits[name]
        parts = []
        for ids, pixels in read_split(catalog.reader, split, max_images // len(names), model.card.view):
            outputs = np.full((len(ids), len(problem.classes)), _NEVER)
            outputs[:, list(matches)] = score(pixels).logits.numpy()[:, list(matches.values())]
            if problem.scaling is not None:
                outputs = problem.scaling.undone(outputs)
            parts.append(split.score(problem, ids, outputs.astype(np.float32)))
        found[name] = join_scores(parts)
    return found
