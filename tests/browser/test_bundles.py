"""The committed JavaScript is what its sources would build to."""

import hashlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "labextension"
BUNDLES = pytest.mark.parametrize("folder", ["labextension/prebuilt", "tfnb/view/panel/static"])


@BUNDLES
def test_no_source_has_changed_since_the_bundle_was_built(folder):
    listed = [line.split(maxsplit=1) for line in (ROOT / folder / "sources.sha256").read_text().splitlines()]
    assert any(name.endswith("index.ts") for _, name in listed)
    changed = [
        name for digest, name in listed if hashlib.sha256((SOURCES / name).read_bytes()).hexdigest() != digest
    ]
    assert not changed, "Run `npm run build` in labextension/."


@BUNDLES
def test_the_bundle_holds_no_path_of_the_machine_that_built_it(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.is_file()]
    assert [path.name for path in files if str(SOURCES) in path.read_text()] == []
