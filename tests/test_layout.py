"""The shape that docs/development.md describes."""

import ast
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILES = [path for folder in ("spaces", "trainables", "search") for path in (ROOT / folder).rglob("*.py")]
TREES = {str(path.relative_to(ROOT)): ast.parse(path.read_text()) for path in FILES}


def imports(folder):
    for name, tree in TREES.items():
        for node in ast.walk(tree) if name.startswith(folder) else ():
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (prefix + alias.name for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "barred"),
    [
        ("", ("unittest",)),
        ("spaces/", ("thawtune.trainables", "thawtune.search", "ray")),
        ("trainables/", ("thawtune.search",)),
        ("trainables/loop/", ("thawtune.spaces.config.Config", "thawtune.spaces.plan.Plan", "ray")),
        ("search/scheduling/", ("ray", "thawtune.search.tune")),
    ],
)
def test_a_folder_keeps_to_its_imports(folder, barred):
    found = list(imports(folder))
    assert found and not [name for name in found if name.startswith(barred)]


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert not [name for name, count in names.items() if count > 1]


def test_the_map_in_the_docs_names_every_module():
    text = (ROOT / "docs/development.md").read_text()
    rows = {line.split("`")[1]: line for line in text.splitlines() if line.startswith("| `")}
    for path in (Path(name) for name in TREES if not name.endswith("__init__.py")):
        assert f"`{path.stem}`" in rows[f"{path.parent}/"], path
