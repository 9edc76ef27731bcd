"""Import errors give the install command, and the package uses only public APIs."""

import importlib.metadata
import re
import runpy
import sys
from pathlib import Path

import pytest
import tensorflow as tf

import keras_tok

pytestmark = pytest.mark.colab
PACKAGE_DIRECTORY = Path(keras_tok.__file__).parent
MAJOR, MINOR = tf.__version__.split(".")[:2]
INSTALL_COMMAND = re.escape(f'pip install "tensorflow-text=={MAJOR}.{MINOR}.*"')


def check_requirements():
    runpy.run_path(str(PACKAGE_DIRECTORY / "_requirements.py"))


def test_missing_tensorflow_text_raises_with_install_command(monkeypatch):
    def raise_not_found(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "version", raise_not_found)
    monkeypatch.setitem(sys.modules, "tensorflow_text", None)
    with pytest.raises(ImportError, match=f"cannot import tensorflow-text.*{INSTALL_COMMAND}"):
        check_requirements()


def test_mismatched_tensorflow_text_raises_with_install_command(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "2.18.1")
    with pytest.raises(ImportError, match=f"found tensorflow-text 2.18.1.*{INSTALL_COMMAND}"):
        check_requirements()


def test_package_has_no_private_imports_or_py_functions():
    banned_pattern = re.compile(
        r"keras\.src|tensorflow(_text)?\.python|__internal__|(py|numpy)_function\("
    )
    sources = {path.name: path.read_text("utf-8") for path in PACKAGE_DIRECTORY.rglob("*.py")}
    assert sources and not [name for name, text in sources.items() if banned_pattern.search(text)]


def test_only_format_1_migration_reads_call_stack():
    stack_pattern = re.compile(r"currentframe|_getframe|inspect\.stack")
    names = [
        path.name
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if stack_pattern.search(path.read_text("utf-8"))
    ]
    assert names == ["format_1.py"]
