"""The console examples, exactly as the manual prints them."""

import re
from pathlib import Path

page = (Path(__file__).parents[3] / "docs" / "slicer-console.md").read_text("utf-8")
examples = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
assert len(examples) >= 5
names = {}
for example in examples:
    exec(example, names)
