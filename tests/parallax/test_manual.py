import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("training", [False, True])
def test_the_manuals_examples_print_what_they_say(capsys, training):
    if training:
        pytest.importorskip("torch", reason="torch is not installed")
    manual = (Path(__file__).parents[2] / "docs" / "parallax.md").read_text(encoding="utf-8")
    first, *others = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (second,) = [code for code in others if ("matching_loss" if training else "stability") in code]
    exec(first + second, {})
    printed = capsys.readouterr().out.splitlines()
    assert printed[:2] == re.findall(r"print\(.*\)  # (.*)", first)
    assert printed[2].startswith("matched" if training else "True")
