"""Writes a PNG with a heat map for each image file, as `thawtune explain` does."""

import io
import os
import sys
from collections.abc import Sequence

from PIL.PngImagePlugin import PngInfo

from thawtune.search.progress import printable
from thawtune.spaces.errors import InputError
from thawtune.trainables.data.decode.image import UnreadableError
from thawtune.trainables.data.sources.own_outputs import HEAT_MAP_SOFTWARE
from thawtune.trainables.inference.heat_map import explained
from thawtune.trainables.inference.pictures import each_picture
from thawtune.trainables.inference.predictor import Predictor
from thawtune.trainables.io.storage import Folder

# A longer file name would leave no room for a number and the suffix.
_MAX_STEM_BYTES = 200


class _FileNames:
    """Names each PNG after its image. A name that is taken, in any letter case, gets a number."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._last_numbers: dict[str, int] = {}

    def new(self, path: str) -> str:
        stem = os.fsencode(os.path.splitext(os.path.basename(path))[0])[:_MAX_STEM_BYTES].decode(
            errors="ignore"
        )
        name = f"{stem}.png"
        while name.casefold() in self._taken:
            self._last_numbers[stem] = self._last_numbers.get(stem, 1) + 1
            name = f"{stem}-{self._last_numbers[stem]}.png"
        self._taken.add(name.casefold())
        return name


def write_heat_maps(model: Predictor, paths: Sequence[str], label: str | None, folder: Folder) -> None:
    """Print a line for each image: its path, what is explained, and the PNG."""
    names = _FileNames()
    signature = PngInfo()
    signature.add_text("Software", HEAT_MAP_SOFTWARE)
    written = 0
    for path in map(str, each_picture(list(paths))):
        try:
            image = explained(model, path, label)
        except UnreadableError as error:
            print(printable(f"Cannot read {path}: {error}."), file=sys.stderr)
            continue
        content = io.BytesIO()
        image.save(content, "PNG", pnginfo=signature)
        folder.restrict([os.path.abspath(path)])
        name = names.new(path)
        folder.write(name, content.getvalue())
        written += 1
        print(printable(f"{path}  {image.info['label']}  {folder / name}"))
    if not written:
        raise InputError("No image could be read.")
