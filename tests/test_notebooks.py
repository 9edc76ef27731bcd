"""The notebooks in examples/ run from top to bottom in a real kernel."""

import json
import os
from pathlib import Path

import jupyter_client
import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
# For each notebook, the number of token visualizations, and substrings of its output.
EXPECTED = {
    "tour": (4, ["'<user>Tea? <bot>Yes'", "[CLS] is the tea hot ? [SEP] it is . [SEP] [PAD]"]),
    "train_your_own": (
        4,
        [
            "450 tokens",
            "тарас шевченко – великий український поет",
            "True",
            "English keeps its ids: True",
            "50257 -> 50407",
            "The loss fell: True",
        ],
    ),
    "chat_fine_tuning": (
        0,
        ["matey.<|im_end|>", "The loss fell: True", "Served: Ahoy"],
    ),
}

# Real weights take minutes to train and export, so a small model replaces them by default.
SMALL_MODEL = "keras_hub.models.Llama3Backbone(tokenizer.vocabulary_size(), 1, 2, 32, 32, 1)"
SUBSTITUTIONS = {
    'keras_hub.models.Backbone.from_preset(MODEL, dtype="float32")': SMALL_MODEL,
    "Backbone.from_preset(MODEL)": "GPT2Backbone(original.vocabulary_size(), 1, 2, 16, 16)",
    "Adam(1e-4)": "Adam(0.02)",
    "epochs=2,": "epochs=20,",
}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """Yields one kernel for all notebooks, since importing TensorFlow takes most of the time."""
    directory = str(tmp_path_factory.mktemp("notebooks"))
    manager = jupyter_client.KernelManager(client_class="jupyter_client.AsyncKernelClient")
    manager.start_kernel(
        cwd=directory, env=os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": directory}
    )
    yield manager
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("tour", marks=[pytest.mark.colab, pytest.mark.hub]),
        pytest.param(
            "train_your_own", marks=[pytest.mark.colab, pytest.mark.keras_hub, pytest.mark.hub]
        ),
        pytest.param("chat_fine_tuning", marks=[pytest.mark.keras_hub, pytest.mark.hub]),
    ],
)
def test_notebook_prints_expected_output(name, kernel):
    notebook = nbformat.read(ROOT / f"examples/{name}.ipynb", as_version=4)
    nbformat.validate(notebook)
    for original, replacement in {} if os.environ.get("REAL_WEIGHTS") else SUBSTITUTIONS.items():
        for cell in notebook.cells:
            cell.source = cell.source.replace(original, replacement)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = nbclient.NotebookClient(notebook, kernel)
    client.execute()
    client.kc.stop_channels()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    results = [output.get("data") or {"text/plain": output["text"]} for output in outputs]
    visualization_count, substrings = EXPECTED[name]
    assert sum("text/html" in result for result in results) == visualization_count
    for substring in substrings:
        assert substring in "".join(result["text/plain"] for result in results)


def test_chat_notebook_names_the_line_of_invalid_json(tmp_path):
    notebook = nbformat.read(ROOT / "examples/chat_fine_tuning.ipynb", as_version=4)
    [source] = [cell.source for cell in notebook.cells if "json.loads(line)" in cell.source]
    path = tmp_path / "chats.jsonl"
    path.write_text('{"messages": []}\n' * 6 + "{oops\n")
    with pytest.raises(ValueError, match="Line 7 of"):
        exec(source, {"json": json, "path": path})
