"""Runs the quickstart and the task examples, on their own samples and on files."""

import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.english import ENGLISH
from tests.models import HUB_IDS, load_reference

EXAMPLES = Path(__file__).parents[1] / "examples"
ANSWER = {"text": "tea", "answer_start": 5}
QUESTIONS = [{"question": "What?", "answers": answers} for answers in ([ANSWER], [])]
FILES = {
    "sentence_pairs": (
        "Café\tTea\tno\n\nTea\tTea\tyes",
        [["Café", "Tea", "no"], ["Tea", "Tea", "yes"]],
    ),
    "question_answering": (
        json.dumps({"data": [{"paragraphs": [{"context": "Café tea", "qas": QUESTIONS}]}]}),
        [("What?", "Café tea", (5, 8)), ("What?", "Café tea", (0, 0))],
    ),
    "token_labels": (
        "# text = # Café\n1\t#\tO\t-\n2\tCafé\tB-ORG\t-\n\n1\ttea\tO\t-",
        [(["#", "Café"], ["O", "B-ORG"]), (["tea"], ["O"])],
    ),
}


@pytest.fixture
def import_example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def encode_variants(text):
    """Returns `text` with the line endings and byte order marks of different editors."""
    return text.encode(), f"{text}\n".encode(), f"\ufeff{text}\n".replace("\n", "\r\n").encode()


def get_printed_value(label, output):
    return re.search(rf"^{label}: +(.*)$", output, re.MULTILINE)[1]


def test_quickstart_runs_standalone_in_any_directory(tmp_path, monkeypatch):
    shutil.copy(EXAMPLES / "quickstart.py", tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES.parent))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = [sys.executable, "quickstart.py", "--steps", "200"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert run.returncode == 0, run.stderr

    losses = [float(loss) for loss in re.findall(r"loss: ([\d.]+)", run.stdout)]
    assert losses[-1] < losses[0]
    assert get_printed_value("Mask id", run.stdout) == "1499"  # After the last piece.
    assert get_printed_value("As text", run.stdout) == "The expression is [MASK] in the same way."
    filled = get_printed_value("Filled", run.stdout)
    assert re.fullmatch(r"The expression is ?[^\s\[]+ in the same way\.", filled)
    assert get_printed_value("Exported", run.stdout) == filled


@pytest.mark.hub
def test_quickstart_accepts_model_and_text_file(import_example, tmp_path, capsys):
    path = tmp_path / "text.txt"
    path.write_text("\n".join(ENGLISH[:20]), encoding="utf-8")
    options = ["--model", HUB_IDS["roberta"], "--text", str(path), "--prompt", "Tea is [MASK]."]
    import_example("quickstart").main([*options, "--steps", "4"])
    output = capsys.readouterr().out
    assert get_printed_value("As text", output) == "Tea is <mask>."
    assert get_printed_value("Exported", output) == get_printed_value("Filled", output)


def test_quickstart_reads_file_variants(import_example, tmp_path):
    for content in encode_variants("Café. Tea is hot.\n\nMilk"):
        (tmp_path / "text.txt").write_bytes(content)
        sentences = import_example("quickstart").read_sentences(tmp_path / "text.txt")
        assert sentences == ["Café.", "Tea is hot.", "Milk"]


@pytest.mark.parametrize("name", [*FILES, "translation"])
def test_task_example_learns_its_sample(import_example, name, capsys):
    import_example(name).main([])
    assert float(get_printed_value("Held-out accuracy", capsys.readouterr().out)) > 0.9


@pytest.mark.parametrize("name", FILES)
def test_file_variants_give_same_examples(import_example, name, tmp_path):
    text, expected = FILES[name]
    for content in encode_variants(text):
        (tmp_path / "data").write_bytes(content)
        arguments = "", import_example(name).parse_examples, "", [str(tmp_path / "data")]
        _, training, held_out = import_example("tiny_model").load_examples(*arguments)
        assert training + held_out == expected


def test_conll_2003_labels_come_from_last_column(import_example):
    text = "-DOCSTART- -X- -X- O\n\n2003 CD B-NP O\nLisbon NNP I-NP B-LOC\n"
    assert import_example("token_labels").parse_examples(text) == [
        (["2003", "Lisbon"], ["O", "B-LOC"])
    ]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("content", [None, "", "[1]"])
def test_missing_or_invalid_file_is_named_in_error(import_example, name, content, tmp_path, capsys):
    if content is not None:
        (tmp_path / "data").write_text(content)
    with pytest.raises(SystemExit):
        import_example(name).main([str(tmp_path / "data")])
    assert str(tmp_path / "data") in capsys.readouterr().err


def test_wrong_answer_start_error_names_question(import_example):
    item = {"id": "q7", "question": "What?", "answers": [{"answer_start": 1, "text": "Tea"}]}
    data = {"data": [{"paragraphs": [{"context": "Tea is hot.", "qas": [item]}]}]}
    with pytest.raises(ValueError, match="'q7' has answer_start=1"):
        import_example("question_answering").parse_examples(json.dumps(data))


def test_header_comments_and_quotes_do_not_change_examples(import_example):
    table = 'first\tsecond\tLabel\n# A note\n"Say ""tea"""\tTea\tno\n\t\t\nTea\tTea\tno\n'
    assert import_example("sentence_pairs").parse_examples(table) == [
        ['Say "tea"', "Tea", "no"],
        ["Tea", "Tea", "no"],
    ]
    with pytest.raises(ValueError, match="If it is a header"):
        import_example("sentence_pairs").parse_examples("a\tb\tverdict\nTea\tTea\tno\nTea\tTea\tno")
    with pytest.raises(ValueError, match="Move the column 'target' to the end"):
        import_example("translation").parse_examples("target\tsource\nThé\tTea")
    parse, (clean, expected) = import_example("token_labels").parse_examples, FILES["token_labels"]
    assert parse(f"# comment\nid\tword\ttag\tnote\n{clean}") == expected
    assert parse('word label\n# comment\n# O\n"""" O') == [(["#", '"'], ["O", "O"])]


@pytest.mark.hub
def test_chunks_of_file_fit_max_tokens(import_example, tmp_path, capsys):
    text = "\n".join(ENGLISH[:20])
    (tmp_path / "text.txt").write_text(text, "utf-8")
    import_example("chunking").main(
        [str(tmp_path / "text.txt"), "--model", HUB_IDS["bert"], "--max-tokens", "32"]
    )
    chunks = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [text[chunk["start"] : chunk["end"]] for chunk in chunks] == [c["text"] for c in chunks]
    reference = load_reference("bert")
    assert max(len(reference.encode(chunk["text"])) for chunk in chunks) == 32
