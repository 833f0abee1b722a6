"""Writes one data set in each layout that thawtune reads. Each writer returns the keys under `data`."""

import csv
import io
import json
import shutil
import tarfile
from collections import Counter
from xml.etree import ElementTree

import openpyxl
import pandas
import pyarrow as pa
import pyarrow.parquet as pq

SPELLINGS = [
    {"train": "train", "val": "val", "test": "test"},
    {"train": "Training", "val": "VALID", "test": "Testing"},
]
FOLDER_SPELLINGS = [
    *SPELLINGS,
    {"train": "training_set", "val": "validation_set", "test": "test_set"},
    {"train": "seg_train", "val": "seg_val", "test": "seg_test"},
    {"train": "TrainImages", "val": "ValImages", "test": "TestImages"},
]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def by_split(samples):
    return {
        split: [s for s in samples if s.split == split] for split in dict.fromkeys(s.split for s in samples)
    }


def class_folders(root, samples, rng):
    spelt = rng.choice(FOLDER_SPELLINGS)
    shape = rng.choice(
        [
            "{split}/{label}",
            "wrapped/{split}/{split}/{label}",
            "{split}/images/{label}",
            "{split}/{label}/images",
        ]
    )
    for s in samples:
        put(root / shape.format(split=spelt[s.split], label=s.label) / s.name, s.content)
    return {"path": root}


def splits_within_classes(root, samples, rng):
    spelt = rng.choice(SPELLINGS)
    for s in samples:
        put(root / s.label / spelt[s.split] / s.name, s.content)
    return {"path": root}


def with_masks(root, samples, rng):
    photo, mask = rng.choice([("images/{}.png", "masks/{}.png"), ("{}.png", "{}_mask.png")])
    for s in samples:
        for pattern, content in ((photo, s.content), (mask, samples[0].content)):
            put(root / s.split / s.label / pattern.format(s.name.removesuffix(".png")), content)
    return {"path": root}


def _csv(path, header, rows, rng):
    text = io.StringIO()
    dialect = {"delimiter": rng.choice(",;\t"), "lineterminator": rng.choice(["\n", "\r\n", "\n\n"])}
    csv.writer(text, **dialect).writerows([header, *rng.sample(rows, len(rows))])
    return _text(path, text.getvalue(), rng)


def _text(path, text, rng):
    return put(path, text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))


def _cells(root, samples, rng):
    """Writes the images, and names them in one of the usual ways."""
    folder = rng.choice(["images", "part {}", "media/upload/1"])
    pattern = rng.choice(
        ["{folder}/{name}", "{name}", "{stem}", "/data/elsewhere/{name}", "C:\\photos\\{name}"]
    )
    cells = []
    for place, s in enumerate(samples):
        own = folder.format(2 * place // len(samples))
        put(root / own / s.name, s.content)
        cells.append(pattern.format(folder=own, name=s.name, stem=s.name.removesuffix(".png")))
    return cells


def table(root, samples, rng):
    header, spelt = (
        rng.choice([("path", "label", "split"), ("Image ID", "Class", "SET")]),
        rng.choice(SPELLINGS),
    )
    rows = [
        (cell, s.label, spelt[s.split]) for cell, s in zip(_cells(root, samples, rng), samples, strict=True)
    ]
    return {"path": _csv(root / "table.csv", header, rows, rng)}


def indexes(root, samples, rng):
    classes, forms = sorted({s.label for s in samples}), ["{}", "{}.0", "{:03}", "{:.18e}"]
    cells = zip(_cells(root, samples, rng), samples, strict=True)
    rows = [(cell, rng.choice(forms).format(classes.index(s.label)), s.split) for cell, s in cells]
    return {"path": _csv(root / "table.csv", ("file", "target", "split"), rows, rng), "classes": classes}


def one_hot(root, samples, rng):
    classes, marks = (
        list(dict.fromkeys(s.label for s in samples)),
        rng.choice([(0, 1), (0.0, 1.0), ("0E+00", "1E+00"), (False, True)]),
    )
    cells = zip(_cells(root, samples, rng), samples, strict=True)
    rows = [(cell, s.split, *(marks[name == s.label] for name in classes)) for cell, s in cells]
    return {"path": _csv(root / "table.csv", ("image", "split", *classes), rows, rng)}


def metadata(root, samples, rng):
    spelt = rng.choice(FOLDER_SPELLINGS)
    for split, own in by_split(samples).items():
        lines = [
            json.dumps({"file_name": put(root / spelt[split] / s.name, s.content).name, "label": s.label})
            for s in own
        ]
        put(root / spelt[split] / "metadata.jsonl", "\n".join(lines) + rng.choice(["", "\n\n"]))
    return {"path": root}


def _by_day(root, samples, rng):
    """Writes the images into folders that say nothing of their labels. Returns the paths."""
    pattern = rng.choice(["images/{name}", "images/shot {name}", "2024-05-0{day}/{name}"])
    earlier = Counter()
    paths = {}
    for s in samples:
        paths[s.name] = pattern.format(name=s.name, day=min(earlier[s.label], 2))
        earlier[s.label] += 1
    for s in samples:
        put(root / paths[s.name], s.content)
    return paths


def put_workbook(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(put(path, ""))
    return path


def workbook(root, samples, rng):
    paths = _by_day(root, samples, rng)
    margin = rng.choice([[], [None]])
    above = rng.choice([[], [["Photos of May"], []]]) + rng.choice([[], [[*margin, "File", "Class", "Set"]]])
    rows = [[*margin, paths[s.name], s.label, s.split] for s in samples]
    put_workbook(root / "labels.xlsx", {"About": [["Version", 2]], "Photos": above + rows})
    return {"path": rng.choice([root, root / "labels.xlsx"])}


def lists(root, samples, rng):
    paths = _by_day(root, samples, rng)
    classes = sorted({s.label for s in samples})
    start = rng.choice([0, 1])
    forms = ["{path} {name}", "{path}\t{name}", '"{name}";{path}', "{path} {number}", "{path}, {number}, 7"]
    form = rng.choice(forms)
    if "number" in form:
        line = rng.choice(["{name}\n", "{number} {name}\n", "{name}: {number}\r\n"])
        lines = [line.format(number=number, name=name) for number, name in enumerate(classes, start)]
        _text(root / "classes.txt", "".join(lines), rng)
    for split, own in by_split(samples).items():
        lines = [
            form.format(path=paths[s.name], name=s.label, number=start + classes.index(s.label)) for s in own
        ]
        _text(root / f"{split}.txt", rng.choice(["\n", "\r\n", "\n\n"]).join(lines), rng)
    return {"path": root}


def coco(root, samples, rng):
    classes = list(dict.fromkeys(s.label for s in samples))
    folder, file = rng.choice(
        [("{}2017", "annotations/instances_{}2017.json"), ("{}", "{}/_annotations.coco.json")]
    )
    for split, own in by_split(samples).items():
        # The splits use the same file names.
        names = [put(root / folder.format(split) / f"p{n:03}.png", s.content).name for n, s in enumerate(own)]
        boxes = [{"image_id": n, "category_id": 1 + classes.index(s.label)} for n, s in enumerate(own)]
        document = {
            "images": [{"id": n, "file_name": name} for n, name in enumerate(names)],
            "annotations": boxes * rng.choice([1, 2]),
            "categories": [{"id": n, "name": name} for n, name in enumerate(["unused", *classes])],
        }
        put(root / file.format(split), json.dumps(document))
    return {"path": root}


def cvat(root, samples, rng):
    paths = _by_day(root, samples, rng)
    spelt = rng.choice(SPELLINGS)
    mark = rng.choice(["tag", "box"])
    document = ElementTree.Element("annotations")
    for s in samples:
        image = ElementTree.SubElement(document, "image", name=paths[s.name], subset=spelt[s.split])
        ElementTree.SubElement(image, mark, label=s.label)
        if mark == "tag":
            ElementTree.SubElement(image, "polygon", label="shadow")
    put(root / "annotations.xml", ElementTree.tostring(document, rng.choice(["utf-8", "utf-16"])))
    return {"path": rng.choice([root, root / "annotations.xml"])}


def voc(root, samples, rng):
    images, annotations = rng.choice([("JPEGImages", "Annotations"), ("{}", "{}")])
    for split, own in by_split(samples).items():
        stems = [s.name.removesuffix(".png") for s in own]
        put(root / "ImageSets" / "Main" / f"{split}.txt", "\n".join(stems))
        for s, stem in zip(own, stems, strict=True):
            put(root / images.format(split) / s.name, s.content)
            document = ElementTree.Element("annotation")
            ElementTree.SubElement(document, "filename").text = "before renaming.png"
            thing = ElementTree.SubElement(document, "object")
            ElementTree.SubElement(thing, "name").text = s.label
            ElementTree.SubElement(ElementTree.SubElement(thing, "part"), "name").text = "head"
            put(root / annotations.format(split) / f"{stem}.xml", ElementTree.tostring(document))
    return {"path": root}


def uneven_depth(root, samples, rng):
    above = {s.label: rng.choice(["", "Fruit", "Fruit/Apple"]) for s in samples}
    shape = rng.choice(["{split}/{above}/{label}", "{split}/{above}/{label}/images"])
    for s in samples:
        put(root / shape.format(split=s.split, above=above[s.label], label=s.label) / s.name, s.content)
    return {"path": root, "class_level": "Leaf"}


def data_frames(root, samples, rng):
    cells = _cells(root, samples, rng)
    frame = pandas.DataFrame({"File": cells, "label": [s.label for s in samples]})
    frame["label"] = frame["label"].astype(rng.choice(["category", "string", object]))
    frame["split"] = [s.split for s in samples]
    frame = rng.choice([frame, frame.set_index("File"), frame.sample(frac=1, random_state=0)])
    if rng.random() < 0.5:
        return {"path": frame, "images": root}
    parts = {split: part.drop(columns="split") for split, part in frame.groupby("split")}
    return {"path": parts.pop("train"), "images": root} | parts


def zipped(root, samples, rng):
    write = rng.choice([class_folders, metadata, table, one_hot, workbook, lists, coco, cvat, voc])
    keys = write(root / "loose", samples, rng)
    archive = shutil.make_archive(str(root / "archive"), "zip", root / "loose")
    shutil.rmtree(root / "loose")
    return {"path": str(keys["path"]).replace(str(root / "loose"), archive)}


def parquet(root, samples, rng):
    classes, by_index = sorted({s.label for s in samples}), rng.random() < 0.5
    features = {"info": {"features": {"label": {"names": classes, "_type": "ClassLabel"}}}}
    for split, own in by_split(samples).items():
        rows = [
            {
                "img": {"bytes": s.content, "path": s.name},
                "label": classes.index(s.label) if by_index else s.label,
            }
            for s in rng.sample(own, len(own))
        ]
        for number, part in enumerate(filter(None, (rows[::2], rows[1::2]))):
            stored = pa.Table.from_pylist(
                part, metadata={"huggingface": json.dumps(features)} if by_index else None
            )
            pq.write_table(
                stored, put(root / f"data/{split}-{number:05}-of-00002.parquet", ""), row_group_size=3
            )
    return {"path": rng.choice([root, root / "data/*.parquet"])}


def shards(root, samples, rng):
    prefix, keys = rng.choice(["", "__", "folder/"]), {}
    for split, own in by_split(samples).items():
        keys["path" if split == "train" else split] = path = put(root / f"{split}.tar", "")
        with tarfile.open(path, "w") as tar:
            for s in own:
                for name, content in (
                    (s.name, s.content),
                    (s.name.replace(".png", ".cls"), s.label.encode()),
                ):
                    member = tarfile.TarInfo(prefix + name)
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
    return keys


WRITERS = [
    class_folders,
    splits_within_classes,
    with_masks,
    table,
    indexes,
    one_hot,
    metadata,
    workbook,
    lists,
    coco,
    cvat,
    voc,
    uneven_depth,
    data_frames,
    zipped,
    parquet,
    shards,
]
