"""examples/pretraining_data.py writes every token once, also when it is killed and resumed."""

import importlib
import itertools
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tokenizers

from tests import models
from tests.english import ENGLISH

EXAMPLES = Path(__file__).parents[1] / "examples"
SEQUENCE_LENGTH = 32


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("pretraining_data")


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tokenizer")
    models.build_tiny_tokenizer("word_piece").save_pretrained(directory)
    return directory


@pytest.fixture
def dispatcher():
    """Yields the address of a service in this process, which saves a worker's import time."""
    service = tf.data.experimental.service
    server = service.DispatchServer()
    address = server.target.removeprefix("grpc://")
    worker = service.WorkerServer(service.WorkerConfig(address, heartbeat_interval_ms=200))
    yield server.target
    worker.stop()
    server.stop()


def test_killed_run_resumes_with_every_token_once(
    example, model_directory, dispatcher, tmp_path, capsys
):
    (tmp_path / "a.txt").write_text("\n\n".join(ENGLISH[:100]), "utf-8")
    documents = [*ENGLISH[:100], *(f'{text}\n"é"' for text in ENGLISH[100:200])]
    lines = (json.dumps({"id": 1, "text": text}) for text in documents[100:])
    (tmp_path / "b.jsonl").write_text("\n".join(lines), "utf-8")
    output_directory = tmp_path / "shards"
    arguments = [str(output_directory), str(tmp_path / "a.txt"), str(tmp_path / "b.jsonl")]
    arguments += [f"--model={model_directory}", f"--sequence-length={SEQUENCE_LENGTH}"]
    arguments += ["--shard-bytes=2000"]

    command = [sys.executable, example.__file__, *arguments, f"--dispatcher={dispatcher}"]
    with subprocess.Popen(command) as process:
        deadline = time.monotonic() + 300
        while not any(output_directory.glob("*.tfrecord")) and time.monotonic() < deadline:
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    committed = {path: path.stat().st_mtime_ns for path in output_directory.glob("*.tfrecord")}

    example.main([*arguments, "--workers=1", "--steps=40"])
    output = capsys.readouterr().out
    paths = sorted(output_directory.glob("*.tfrecord"))
    assert 0 < len(committed) < len(paths)
    assert f"Shards to write: {len(paths) - len(committed)} of {len(paths)}" in output
    assert committed == {path: path.stat().st_mtime_ns for path in committed}
    assert set(output_directory.iterdir()) == {*paths, output_directory / "manifest.json"}
    first_loss, last_loss = map(float, re.findall(r"loss: ([\d.]+)", output))
    assert last_loss < first_loss

    reference = tokenizers.Tokenizer.from_file(str(model_directory / "tokenizer.json"))
    expected = [encoding.ids for encoding in reference.encode_batch(documents)]
    records = tf.data.TFRecordDataset(list(map(str, paths)))
    rows = records.map(lambda record: example.parse_rows(record, SEQUENCE_LENGTH)).unbatch()
    ((features, labels, weights),) = rows.batch(10_000)
    ids, segment_ids = features["token_ids"].numpy(), features["segment_ids"].numpy()
    is_token = ids != reference.token_to_id("[PAD]")
    assert ids[is_token].tolist() == list(itertools.chain(*expected))
    assert labels[weights == 1].numpy().tolist() == [i for row in expected for i in row[1:]]
    starts_document = (ids == reference.token_to_id("[CLS]"))[:, 1:]
    assert np.array_equal(np.diff(segment_ids)[is_token[:, 1:]], starts_document[is_token[:, 1:]])

    with pytest.raises(SystemExit):
        example.main([*arguments, "--sequence-length=64"])
    assert "a run with other sequence_length" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffCafé\r\n\r\n \r\ntea"),
        ("a.JSONL", '\ufeff{"text": "Caf\\u00e9"}\r\n\r\n{"text": ""}\n{"id": 1, "text": "tea"}\n'),
    ],
)
def test_documents_ignore_byte_order_mark_and_blank_lines(example, name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    assert list(example.read_documents(tmp_path / name, "text")) == ["Café".encode(), b"tea"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text": "tea"}\n{oops', "Line 2 of .*a.jsonl is not JSON"),
        (b'{"body": "tea"}', "Line 1 of .*a.jsonl has no string under 'text'"),
        ('{"text": "é"}'.encode("latin-1"), "a.jsonl is not UTF-8"),
        ('{"text": "tea"}'.encode("utf-16-le"), "a.jsonl is not UTF-8"),
        (b"\n", "no text in .*a.jsonl"),
    ],
)
def test_invalid_file_is_named_in_error(
    example, model_directory, content, message, tmp_path, capsys
):
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(SystemExit):
        example.main(
            [str(tmp_path / "shards"), str(tmp_path / "a.jsonl"), f"--model={model_directory}"]
        )
    assert re.search(message, capsys.readouterr().err)
