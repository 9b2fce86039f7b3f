import ast
import re

from tools.conformance import ROOT

PARTS = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


def imported_parts(node):
    """Imports at any depth, but for those that only name types."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "darkparse":
        yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]
    for child in ast.iter_child_nodes(node):
        yield from imported_parts(child)


def test_imports_go_one_way_in_the_documented_order():
    upward = []
    for path in (ROOT / "darkparse").rglob("*.py"):
        own = path.relative_to(ROOT).with_suffix("").parts[1]
        if not own.startswith("__"):
            allowed = PARTS[: PARTS.index(own) + 1]
            upward += [(path, part) for part in imported_parts(ast.parse(path.read_text())) if part not in allowed]
    assert upward == []
