"""Runs the code in the README, the manual and the docstrings."""

import contextlib
import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import keras_tok
from tests.harness import run_eagerly

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [name for _, name, _ in pkgutil.walk_packages(keras_tok.__path__, "keras_tok.")]
HUB_DOWNLOAD = re.compile(r"""from_pretrained\(\s*["'][\w.-]+/|hf://\w|hf_hub_download\(""")
# Code that builds graphs itself would behave differently with `run_eagerly`.
GRAPH_API = re.compile(r"\bkeras\.|tf\.(data|function|saved_model)|\.(fit|predict|export|map)\(")


def list_code_blocks(page):
    """Returns the "python" blocks. Those marked "py" are fragments, or need other packages."""
    pattern = r"^```python\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def create_parameter(value, name, code):
    return pytest.param(value, id=name, marks=pytest.mark.hub if HUB_DOWNLOAD.search(code) else ())


def select_execution_mode(code):
    """Returns a context that skips tracing, unless `code` uses graphs."""
    return contextlib.nullcontext() if GRAPH_API.search(code) else run_eagerly()


def list_page_parameters():
    page_code = {page: "".join(list_code_blocks(page)) for page in PAGES}
    return [create_parameter(page, page.name, code) for page, code in page_code.items() if code]


def list_doctests():
    """Returns the docstrings with examples in all modules of the package."""
    finder, extra_globals = doctest.DocTestFinder(), {"keras_tok": keras_tok}
    modules = map(importlib.import_module, MODULES)
    tests = [test for module in modules for test in finder.find(module, extraglobs=extra_globals)]
    return [test for test in tests if test.examples]


def join_examples(test):
    return "".join(example.source for example in test.examples)


@pytest.mark.parametrize("page", list_page_parameters())
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, namespace = list_code_blocks(page), {"__name__": "__main__"}
    for block in blocks:
        with select_execution_mode(block):
            exec(compile(block, page.name, "exec"), namespace)
    assert any("assert " in block for block in blocks), "A page must assert its own results."


def test_reference_page_is_current():
    tool = runpy.run_path(str(ROOT / "tools/make_reference.py"))
    assert tool["REFERENCE_PATH"].read_text("utf-8") == tool["build_reference"]()


def test_link_targets_exist():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "test", [create_parameter(test, test.name, join_examples(test)) for test in list_doctests()]
)
def test_docstring_example_passes(test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with select_execution_mode(join_examples(test)):
        results = doctest.DocTestRunner().run(test)
    assert (results.attempted, results.failed) == (len(test.examples), 0)


def test_every_docstring_example_is_collected():
    sources = (path.read_text("utf-8") for path in (ROOT / "keras_tok").rglob("*.py"))
    prompt_count = sum(source.count(">>> ") for source in sources)
    assert sum(len(test.examples) for test in list_doctests()) == prompt_count
