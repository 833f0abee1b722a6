"""The kinds of problem by the name of their task, so that stored ones can be read back."""

from typing import Annotated, Any

import safetensors.numpy
from pydantic import BeforeValidator, SerializeAsAny

from thawtune.spaces.errors import DamagedFileError
from thawtune.trainables.io.formats import if_damaged, read_safetensors
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.multiclass import Multiclass
from thawtune.trainables.problems.multilabel import Multilabel
from thawtune.trainables.problems.problem import Problem
from thawtune.trainables.problems.regression import Regression
from thawtune.trainables.problems.scores import Scores

PROBLEMS: dict[str, type[Problem]] = {
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "regression": Regression,
}

# For the built-in metrics of every task.
HIGHER_IS_BETTER = {
    name: is_higher
    for kind in PROBLEMS.values()
    for name, is_higher in kind.scores_type.higher_is_better.items()
}


def _parsed(values: Any) -> Any:
    if isinstance(values, dict):
        return PROBLEMS[values["task"]].model_validate(values)
    return values


# The type of a field that stores a problem of any kind.
StoredProblem = Annotated[SerializeAsAny[Problem], BeforeValidator(_parsed)]


def read_scores_file(folder: Folder, name: str) -> Scores:
    with if_damaged(DamagedFileError(f"{folder / name} is damaged.")):
        content, metadata = read_safetensors(folder, name, "scores")
        task = metadata.get("task", "multiclass")  # formats 1 and 2 name none
        return PROBLEMS[task].scores_type(**safetensors.numpy.load(content))
