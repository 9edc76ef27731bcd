"""Fetches files from a mock hub, online and from the cache."""

import json

import huggingface_hub
import pytest
import transformers

import keras_tok
from tests.formats.huggingface.mock_hub import REPOSITORY, MockHub

pytestmark = pytest.mark.colab


def commit_tokenizer(hub, directory, words, subfolder=""):
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", *words], end_token=words[0])
    tokenizer.save_pretrained(directory / subfolder)
    (directory / "config.json").write_text('{"model_type": "bert"}')
    (directory / "generation_config.json").write_text(json.dumps({"eos_token_id": len(words)}))
    return hub.add_commit(directory)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with MockHub() as server:
        server.main = commit_tokenizer(server, tmp_path / "first", ["<a>", "tea"])
        constants = huggingface_hub.constants
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        yield server
        server.shutdown()


def test_download_shows_progress_and_cached_load_prints_nothing(hub, capfd, monkeypatch):
    # Shows bars even though stderr is not a terminal.
    monkeypatch.setenv("TQDM_POSITION", "-1")
    keras_tok.from_pretrained(f"hf://{REPOSITORY}")
    assert "tokenizer.json" in capfd.readouterr().err
    for local_files_only in (False, True):
        tokenizer = keras_tok.from_pretrained(REPOSITORY, local_files_only=local_files_only)
        assert tokenizer.token_to_id("tea") == 2
        assert capfd.readouterr() == ("", "")


def test_cache_from_transformers_loads_offline(hub, tmp_path, capfd):
    cache = tmp_path / "transformers"
    transformers.AutoTokenizer.from_pretrained(REPOSITORY, cache_dir=cache)
    assert not list(cache.rglob("keras_tok.json"))
    hub.forbidden = {"revision", "tree"}
    tokenizer = keras_tok.from_pretrained(REPOSITORY, cache_dir=cache, local_files_only=True)
    assert (tokenizer.token_to_id("tea"), tokenizer.end_token) == (2, "<a>")


def test_files_come_from_one_commit_if_main_moves(hub, tmp_path):
    second = commit_tokenizer(hub, tmp_path / "second", ["<b>", "hot", "tea"])
    hub.on_download = lambda: setattr(hub, "main", second)
    for expected in (["[UNK]", "<a>", "tea"], ["[UNK]", "<b>", "hot", "tea"]):
        tokenizer = keras_tok.from_pretrained(REPOSITORY)
        assert (tokenizer.get_vocabulary(), tokenizer.end_token) == (expected, expected[1])
        assert keras_tok.CausalLMPreprocessor(tokenizer).stop_token_ids == [1, len(expected) - 1]


@pytest.mark.parametrize("forbidden", ["revision", "tree", "tokenizer.json", "keras_tok.json"])
def test_http_error_includes_status_and_cause(hub, forbidden):
    hub.forbidden = {forbidden}
    with pytest.raises(OSError, match=r"(?s)status 403.*Blocked by policy"):
        keras_tok.from_pretrained(REPOSITORY)


@pytest.mark.parametrize("has_listing", [False, True])
def test_missing_config_in_the_cache_raises_offline(hub, has_listing):
    if has_listing:
        huggingface_hub.snapshot_download(REPOSITORY, allow_patterns=["tokenizer.json"])
    else:
        huggingface_hub.hf_hub_download(REPOSITORY, "tokenizer.json")
    with pytest.raises(OSError, match=r"Cannot fetch tokenizer_config\.json.*the cache lacks it"):
        keras_tok.from_pretrained(REPOSITORY, local_files_only=True)


def test_unknown_repository_raises(hub):
    with pytest.raises(OSError, match="status 404"):
        keras_tok.from_pretrained("tests/other")
    with pytest.raises(OSError, match="not a local directory either"):
        keras_tok.from_pretrained("tests/other", local_files_only=True)


def test_subfolder_is_read_on_the_hub_and_on_disk(hub, tmp_path):
    hub.main = commit_tokenizer(hub, tmp_path / "nested", ["<a>", "hot", "tea"], "inner")
    for source in (REPOSITORY, tmp_path / "nested"):
        assert keras_tok.from_pretrained(source, subfolder="inner").token_to_id("tea") == 3
    with pytest.raises(FileNotFoundError, match="subfolder"):
        keras_tok.from_pretrained(tmp_path, subfolder="other")
