import ast
from collections import Counter
from pathlib import Path

import overparam


def test_no_name_stands_for_two_classes():
    counts = Counter(
        node.name.lstrip("_")
        for path in Path(overparam.__file__).parent.rglob("*.py")
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    assert "Threat" in counts
    assert [name for name, count in counts.items() if count > 1] == []
