"""A deleted tokenizer frees its memory, and a tokenizer raises in a forked process."""

import pytest


@pytest.fixture(scope="module")
def output_lines(run_python):
    return run_python("-m", "tests.programs.many_tokenizers").splitlines()


def test_deleted_tokenizers_do_not_leak_memory(output_lines):
    # Half of them have a table of 7 MB. TensorFlow's own caches are still growing at this point.
    assert float(output_lines[0]) < 3.5


def test_forked_process_raises_instead_of_hanging(output_lines):
    assert "spawn" in output_lines[1]
