import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text("utf-8")
]


def test_importing_changes_no_setting_and_loads_nothing_optional():
    program = """
import sys, jax
before = dict(jax.config.values)
import jaxhmm
assert before == dict(jax.config.values)
print(*{"numpyro", "funsor", "matplotlib", "optax", "soundfile", "soxr", "av", "typer"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(example, namespace)
    assert "jaxhmm" in namespace


def test_the_reference_lists_every_public_name():
    import jaxhmm

    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    names = [*jaxhmm.__all__, *jaxhmm.markov.__all__, *jaxhmm.ppl.__all__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []
