"""What the folders within class folders are: more of the class, masks, splits, or the true classes."""

import os
import re
from collections import Counter

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import ClassLevel
from thawtune.trainables.data.sources import vocabulary
from thawtune.trainables.data.sources.listing import Entry, Listing

Placed = tuple[list[str], Entry]  # with the parts of its path, from the outermost class folder on


def settle_nesting(
    found: list[tuple[str, Entry]], field: str, level: ClassLevel, listing: Listing
) -> list[Entry]:
    """Decide which folders are the classes. `found` pairs each entry with the folder of its split."""
    starts = {folder: len(os.path.join(folder, "")) for folder in {folder for folder, _ in found}}
    paths = [entry.location[starts[folder] :] for folder, entry in found]
    entries = [entry for _, entry in found]
    is_flat = all(path.count(os.sep) == 1 for path in paths) and not vocabulary.may_name_masks(paths)
    if is_flat and level is None:  # then one image stands for its folder, and only the checks are left
        firsts = {(entry.split, entry.label): place for place, entry in enumerate(entries)}.values()
        _settled([(paths[place].split(os.sep), entries[place]) for place in firsts], field, level, listing)
        return entries
    placed = [(path.split(os.sep), entry) for path, entry in zip(paths, entries, strict=True)]
    return _settled(placed, field, level, listing)


def _settled(placed: list[Placed], field: str, level: ClassLevel, listing: Listing) -> list[Entry]:
    if level == "leaf":
        return _by_innermost(_without_masks(placed, None, listing))
    placed = _without_masks(placed, level or 1, listing)
    inner = {parts[1] if len(parts) > 2 else "" for parts, _ in placed}
    splits = vocabulary.splits_named(inner)
    has_splits = splits.keys() == inner and "train" in splits.values() and (level or 1) == 1
    if level is None:
        _check_outermost(placed, field, 3 if has_splits else 2)
        listing.warnings += _doubts(placed, set() if has_splits else inner)
    if has_splits and all(entry.split == "train" for _, entry in placed):
        return [entry._replace(split=splits[parts[1]]) for parts, entry in placed]
    if level is None:
        return [entry for _, entry in placed]
    for parts, entry in placed:
        if len(parts) <= level:
            raise InputError(
                f"data.class_level: {entry.location} lies in fewer than {level} folders. For the innermost "
                "folder of each image, set data.class_level: leaf."
            )
    return [entry._replace(label=normalize_unicode(parts[level - 1])) for parts, entry in placed]


def _leaf_depth(parts: list[str]) -> int:
    """Return the level of the innermost folder that is not one such as `images` or `masks`."""
    depth = len(parts) - 1
    while depth > 1 and (vocabulary.is_filler(parts[depth - 1]) or vocabulary.is_masks(parts[depth - 1])):
        depth -= 1
    return depth


def _by_innermost(placed: list[Placed]) -> list[Entry]:
    """Label each image by its own folder. Folders of one name are told apart by their paths."""
    entries = [entry for _, entry in placed]
    paths = [tuple(map(normalize_unicode, parts[: _leaf_depth(parts)])) for parts, _ in placed]
    innermost = {path[-1] if len(path) > 1 else "" for path in paths}
    splits = vocabulary.splits_named(innermost)
    if splits.keys() == innermost and all(entry.split == "train" for entry in entries):
        entries = [entry._replace(split=splits[path[-1]]) for entry, path in zip(entries, paths, strict=True)]
        paths = [path[:-1] for path in paths]
    uses = Counter(path[-1] for path in set(paths))
    labels = (path[-1] if uses[path[-1]] == 1 else "/".join(path) for path in paths)
    return [entry._replace(label=label) for entry, label in zip(entries, labels, strict=True)]


def _without_masks(placed: list[Placed], class_level: int | None, listing: Listing) -> list[Placed]:
    """Leave out masks: files that are named as masks or lie in such a folder, and whose photo is there.

    Without a `class_level`, the classes are the innermost folders.
    """
    folders = {name for parts, _ in placed for name in parts[:-1]}
    has_suspect_folders = any(map(vocabulary.is_beside_photos, folders))
    if not has_suspect_folders and not vocabulary.may_name_masks(parts[-1] for parts, _ in placed):
        return placed

    def described(parts: list[str], entry: Entry) -> tuple[tuple[str, ...], bool, bool]:
        level = class_level or _leaf_depth(parts)
        stem, has_ending = vocabulary.photo_stem(parts[-1])
        around = [name for name in parts[: level - 1] + parts[level:-1] if vocabulary.is_beside_photos(name)]
        is_plainly = any(map(vocabulary.is_masks, around))
        return (entry.split, *parts[level - 1 : level], stem), has_ending or bool(around), is_plainly

    marks = [described(parts, entry) for parts, entry in placed]
    photos = {key for key, is_suspect, _ in marks if not is_suspect}
    # Beside a folder called `images`, one called `masks` needs no matching names.
    with_images = {
        key[:-1]
        for (parts, _), (key, is_suspect, _) in zip(placed, marks, strict=True)
        if not is_suspect and any(map(vocabulary.is_filler, parts[:-1]))
    }
    are_masks = [
        suspect and (key in photos or (plain and key[:-1] in with_images)) for key, suspect, plain in marks
    ]
    if masks := [entry.location for (_, entry), is_mask in zip(placed, are_masks, strict=True) if is_mask]:
        listing.left_out |= dict.fromkeys(masks, "taken for masks or copies")
        listing.warnings.append(
            f"Leaving out {len(masks):,} masks or copies of other images: {first_few(masks, 3)}."
        )
    return [one for one, is_mask in zip(placed, are_masks, strict=True) if not is_mask]


def _check_outermost(placed: list[Placed], field: str, first_level: int) -> None:
    """Refuse data whose outermost folders are probably not the classes."""
    placed = [(parts, entry) for parts, entry in placed if entry.split == "train"] or placed
    outer = sorted({parts[0] for parts, _ in placed})
    keep = "set data.class_level: 1"
    for level in range(first_level, max((len(parts) for parts, _ in placed), default=0)):
        pairs = Counter((parts[0], parts[level - 1]) for parts, _ in placed if len(parts) > level)
        homes = Counter(name for _, name in pairs)
        shared = {name for name, count in homes.items() if count > 1 and not vocabulary.is_filler(name)}
        if len(shared) < 2 or 2 * sum(n for (_, name), n in pairs.items() if name in shared) <= len(placed):
            continue
        are_indexes = all(name.isdecimal() and len(name) < 3 for name in shared)
        if vocabulary.are_numbered(shared) and not are_indexes and not vocabulary.are_numbered(outer):
            continue  # such as years
        raise InputError(
            f"{field}: the folders {first_few(outer, 3)} all hold folders called "
            f"{first_few(sorted(shared), 3)}. If the inner ones are the classes, set data.class_level: "
            f"{level}; if the outer, {keep}."
        )
    if len(outer) > 1 and vocabulary.are_parts(outer):
        raise InputError(
            f"{field}: the folders {first_few(outer, 3)} look like parts of a data set, not like classes. "
            f"Set {field} to the table that has the labels; if they are the classes, {keep}."
        )


def _doubts(placed: list[Placed], inner: set[str]) -> list[str]:
    """Return warnings about outermost folders that are probably the classes.

    `inner` has the names in them.
    """
    outer = {parts[0] for parts, _ in placed}
    keep = "To confirm that, set data.class_level: 1."
    if odd := sorted(name for name in outer if vocabulary.is_filler(name) or name.lower() == "all"):
        return [f"Read as a class, despite the name: {first_few(odd)}. {keep}"]
    kinds = {tuple(vocabulary.words(name)) for name in inner}
    if "" in inner or len(kinds) < 2 * len(outer) or any(re.search(r"\d", name) for name in inner):
        return []
    is_uneven = len({_leaf_depth(parts) for parts, _ in placed}) > 1
    return [
        f"The classes are the folders {first_few(sorted(outer), 3)}. For those within, such as {min(inner)}, "
        f"set data.class_level: 2{'; for the innermost, leaf' if is_uneven else ''}."
    ]
