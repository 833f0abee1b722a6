"""Writes the page as one file, with no outside reference."""

from thawtune.search.analysis.results import Results
from thawtune.search.page.document import MARK, document
from thawtune.search.page.html_file import free_place
from thawtune.search.page.parts import Parts
from thawtune.search.page.status_part import Snapshot
from thawtune.trainables.io.storage import Folder, Location


def write_report(results: Results, to: Location | None, images: bool, explains: bool) -> str:
    folder, name = free_place(to or results.folder.files / "report.html", "--to", "a report", MARK)
    source = Parts(results, images, explains, is_served=False)
    parts = source.quick(Snapshot(results))
    parts = parts | source.images(results, parts["mistakes"]) | source.importance(results)
    shown = [results.folder.location, *(source.pictures.held_files if source.pictures else ())]
    Folder(folder.location, shown).write(name, document(parts["sweep"]["title"], parts))
    return folder / name
