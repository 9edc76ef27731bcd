"""Fixtures and process settings for all tests."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# httpx2 2.19.0 overflows on a timeout of years, which a machine behind a slow mirror may set.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > 3600:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"
# Tracing allocates millions of objects, which the default thresholds would scan many times.
gc.set_threshold(50_000, 5, 5)
# Tests already run in one process for each core, so these thread pools would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


def pytest_collection_finish():
    gc.freeze()  # Imported modules live until exit, so no collection needs to scan them.


def pytest_unconfigure():
    gc.freeze()  # This skips the collections of all cached graphs at interpreter exit.


@pytest.fixture
def eager_execution():
    """Runs the whole test inside `harness.run_eagerly`."""
    from tests.harness import run_eagerly  # The xdist controller does not need TensorFlow.

    with run_eagerly():
        yield


@pytest.fixture(scope="session")
def run_python():
    """Returns a function that runs Python in a subprocess at `ROOT` and returns its stdout."""

    def run_subprocess(*arguments, **environment):
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=600,
        )
        assert result.returncode == 0, result.stderr[-4000:]
        return result.stdout

    return run_subprocess
