"""Lets a zip archive be listed as the folder that it would unpack to."""

import contextlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.errors import InputError
from thawtune.trainables.data.sources.containers import ZIP_ERRORS, member_name
from thawtune.trainables.data.sources.folders import MAX_DEPTH
from thawtune.trainables.data.sources.listing import MAX_IMAGES, Entry, Listing, ProgressTicker
from thawtune.trainables.data.sources.table import MAX_TABLE_BYTES
from thawtune.trainables.data.sources.table_files import LABEL_SUFFIXES, TABLE_SUFFIXES


def archive_of(path: str | None) -> str | None:
    """Return the zip file that a path names, or leads into."""
    places = (Path(path), *Path(path).parents) if path else ()
    return next((str(place) for place in places if place.suffix.lower() == ".zip" and place.is_file()), None)


def _write_outline(archive: str, folder: str, rules: DataVersion) -> dict[str, str]:
    """Write the label files, and an empty file for each other member. Return the members by file."""
    members = {}
    room = MAX_TABLE_BYTES
    written = (*LABEL_SUFFIXES, ".names") if rules >= DataVersion.V3 else TABLE_SUFFIXES
    with zipfile.ZipFile(archive) as opened:
        infos = [info for info in opened.infolist() if not info.filename.endswith(("/", "\\"))]
        if len(infos) > MAX_IMAGES:
            raise ValueError(f"it may hold {MAX_IMAGES:,} files")
        ticker = ProgressTicker(f"Listing {archive}", len(infos))
        for done, info in enumerate(infos):
            name = member_name(info) if rules >= DataVersion.V3 else info.filename
            parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
            if ".." in parts or not 0 < len(parts) <= MAX_DEPTH:
                raise ValueError(f"{name} leads out of it, or lies more than {MAX_DEPTH} deep")
            if parts[-1].lower().endswith(".parquet"):
                continue
            members[path := os.path.join(folder, *parts)] = name
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                if path.lower().endswith(written):
                    if (room := room - info.file_size) < 0:
                        raise ValueError(f"its label files may have {MAX_TABLE_BYTES:,} bytes")
                    shutil.copyfileobj(opened.open(info), file)
            ticker.at(done)
    return members


def list_through_archives(
    path: str, images: str | None, rules: DataVersion, list_path: Callable[[str, str | None], Listing]
) -> Listing:
    """Call `list_path` with the two paths. Either may lead into an archive."""
    outlines: dict[str, str] = {}
    members: dict[str, tuple[str, str]] = {}

    def outlined(given: str) -> str:
        archive = archive_of(given)
        return given if archive is None else outlines[archive] + str(Path(given))[len(archive) :]

    def restored(text: str) -> str:
        for archive, folder in outlines.items():
            text = text.replace(folder, archive)
        return text

    def zipped(entry: Entry) -> Entry:
        location, member = members.get(entry.location, (restored(entry.location), entry.member))
        return entry._replace(location=location, member=member)

    with contextlib.ExitStack() as stack:
        for archive in {archive for archive in map(archive_of, (path, images)) if archive}:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            outlines[archive] = folder
            try:
                written = _write_outline(archive, folder, rules)
                members |= {file: (archive, name) for file, name in written.items()}
            except ZIP_ERRORS as error:
                raise InputError(f"{archive}: not a readable zip archive: {restored(str(error))}.") from None
        try:
            listing = list_path(outlined(path), images and outlined(images))
        except InputError as error:
            raise InputError(restored(str(error))) from None
    if outlines:
        new_names = {entry.name: zipped(entry).name for entry in listing.entries} if listing.ids else {}
        for column, values in listing.ids.items():
            listing.ids[column] = {new_names[name]: value for name, value in values.items()}
        listing.entries = list(map(zipped, listing.entries))
        listing.first_blank = listing.first_blank and restored(listing.first_blank)
        listing.warnings = list(map(restored, listing.warnings))
        listing.label_sources = list(map(restored, listing.label_sources))
        listing.left_out = {restored(name): why for name, why in listing.left_out.items()}
    return listing
