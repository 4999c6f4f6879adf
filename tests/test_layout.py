"""A package takes from another only what that one offers. import-linter checks the direction."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "occrl"
# These belong to the top package, and so to all.
SHARED = {"_core", "_diagnostics", "__version__"}


def private_imports(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (start + alias.name for alias in node.names):
                root, owner, *inner = *name.split("."), ""
                is_private = any(part.startswith("_") for part in (owner, *inner))
                if (
                    root == "occrl"
                    and owner != package
                    and is_private
                    and not SHARED & {owner, *inner}
                ):
                    yield name


def test_no_import_reaches_another_packages_private_names():
    found = {
        f"{path.relative_to(PACKAGE)}: {name}"
        for path in PACKAGE.rglob("*.py")
        for name in private_imports(path.read_bytes(), path.relative_to(PACKAGE).parts[0])
    }
    assert not found


@pytest.mark.parametrize(
    "line",
    ["from occrl.io._store import Store", "from occrl.io import _store", "import occrl.io._store"],
)
def test_such_an_import_would_be_found(line):
    assert list(private_imports(line, "runs"))
    assert not list(private_imports(line, "io"))
