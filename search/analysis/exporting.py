"""Writes a sweep's winner as a model to ship, with a sweep file that trains it again."""

from typing import Any

from thawtune.search.analysis import averaging
from thawtune.search.analysis.rerun import SWEEP_FILE, rerun_settings
from thawtune.search.analysis.results import Results
from thawtune.search.store.run_folder import new_folder
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep_file import yaml_text
from thawtune.trainables.inference.exported import write_export
from thawtune.trainables.io.storage import Location
from thawtune.trainables.models.classifier import folded


def export_model(results: Results, to: Location, soup: bool, swa: bool, refit: bool) -> str:
    folder, winner = new_folder(to), results.best_trial
    if soup and swa:
        raise InputError("Choose one of soup and swa.")
    card, origin = results.card(winner), dict[str, Any](metric=results.metric)
    if refit and not (soup or swa) and (refitted := results.refit) is not None:
        weights = folded(results.weights(winner, refitted), card.classifier)
        card = card.model_copy(update={"precision": refitted.precision})
        origin |= {"value": None, "refit": {"trial": winner.trial, "images": refitted.images}}
        what = f"the refit of trial {winner.trial}"
        score = "it has trained on the validation images, and so has no validation score."
    else:
        if soup or swa:
            averager = averaging.Averager(results)
            average = averager.soup() if soup else averager.swa()
        else:
            average = averaging.single(results)
        weights = average.weights
        ingredients = [{"trial": trial, "epoch": epoch} for trial, epoch in average.ingredients]
        origin |= {"value": average.value, "ingredients": ingredients}
        what = " + ".join(f"trial {trial} at epoch {epoch}" for trial, epoch in average.ingredients)
        score = f"{results.metric} {average.value:.4f}. {average.remark}"
    folder.write(SWEEP_FILE, yaml_text(rerun_settings(results, winner)).encode())
    write_export(folder, card, weights, origin)
    lacks_processor = (card.library, card.fit) == ("transformers", "pad")
    remark = " transformers has no processor for `fit: pad`, so none was written." * lacks_processor
    return f"Exported {what} to {folder.location}: {score}".rstrip() + remark
