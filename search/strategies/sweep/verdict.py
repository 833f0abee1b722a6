"""Was the search worth it? Compares the best searched trial with the standard recipes."""

from collections.abc import Sequence

from thawtune.search.evidence.verdict import (
    Contender,
    Verdict,
    contenders_of,
    margin_between,
    note_absent,
    note_constant_metric,
    note_cut_short,
    note_longer_training,
    note_unfinished,
)
from thawtune.search.store.records import Goal, Trial
from thawtune.spaces.units import duration_text
from thawtune.trainables.io.checkpoint_names import Part
from thawtune.trainables.io.storage import Folder


def _better_on_test(contenders: Sequence[Contender], chosen: Contender, goal: Goal) -> list[str]:
    """Return a sentence on the recipe with the best test score, if that is not the `chosen` one."""
    recipes = [c for c in contenders if c.trial.recipe and not c.trial.is_for_comparison]
    merits = {c.name: goal.merit(c.test_value) for c in recipes if c.test_value is not None}
    best = max(merits, key=merits.__getitem__)
    lead = merits[best] - merits[chosen.name]
    if lead <= 0:
        return []
    return [
        f"On the test images, {best} scores {lead:.4f} higher than {chosen.name}. The test split takes no "
        "part in the choice."
    ]


def _against_the_probe(contenders: Sequence[Contender], goal: Goal, folder: Folder) -> list[str]:
    """Return a sentence on the kernel probe if it scores higher than the winner."""
    probe = next((c for c in contenders if c.trial.is_for_comparison), None)
    if probe is None or (lead := goal.merit(probe.value - contenders[0].value)) <= 0:
        return []
    noise = margin_between(probe.trial, contenders[0].trial, folder)
    margin = "" if noise is None else f" (95% margin {noise:.4f})"
    return [
        f"The kernel probe tunes no layer, took {duration_text(probe.trial.seconds)}, and scores {lead:.4f} "
        f"higher than the winner{margin}. Only `thawtune fit` chooses such a model."
    ]


def compare_with_recipes(
    trials: Sequence[Trial], goal: Goal, folder: Folder, recipes: Sequence[str] = ()
) -> Verdict:
    """`recipes` names those that the sweep was to run."""
    contenders = contenders_of(trials, goal, folder)
    searched = next((c for c in contenders if c.trial.role == "searched"), None)
    recipe = next((c for c in contenders if c.trial.role == "recipe" and not c.trial.is_for_comparison), None)
    absent = note_absent(trials) + note_unfinished(trials, recipes)
    cautions = _against_the_probe(contenders, goal, folder)
    cautions += note_cut_short(trials) + note_constant_metric(trials, goal)
    if searched is None or recipe is None:
        return Verdict(contenders, absent + cautions if contenders else [])
    best = f"the best remaining recipe ({recipe.name})" if absent else f"the best recipe ({recipe.name})"

    def compared(part: Part, ours: float, theirs: float) -> str:
        noise = margin_between(searched.trial, recipe.trial, folder, part)
        lead = goal.merit(ours) - goal.merit(theirs)
        where = "On the validation images" if part == "val" else "On the test images"
        rival_name = best if part == "val" else f"the recipe that was best on validation ({recipe.name})"
        outcome = f"{'beats' if lead > 0 else 'trails'} {rival_name} by {abs(lead):.4f}"
        if lead == 0:
            return f"{where} the search ties with {rival_name}."
        if noise is None:
            return f"{where} the search {outcome}; the sampling error of this metric is not known."
        judged = "more than noise" if abs(lead) > noise else "within noise"
        return f"{where} the search {outcome}. That is {judged} (95% margin {noise:.4f})."

    sentences = [*absent, compared("val", searched.value, recipe.value)]
    if searched.test_value is not None and recipe.test_value is not None:
        sentences.append(compared("test", searched.test_value, recipe.test_value))
        sentences += _better_on_test(contenders, recipe, goal)
    else:
        sentences.append(
            "This lead is optimistic, because the same images selected the winner. A test split would give "
            "an unbiased one."
        )
    return Verdict(contenders, sentences + note_longer_training(searched.trial, recipe.trial) + cautions)
