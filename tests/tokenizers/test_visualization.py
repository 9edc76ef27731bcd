"""`show` displays every token id under its source text."""

import functools
import html.parser
import io
import sys
import types

import pytest

import keras_tok
from tests import models

UKRAINIAN = "Тарас Шевченко – великий український поет"


@pytest.fixture
def show_in_notebook(monkeypatch):
    """Returns a function that calls `show` as in a notebook and returns the displayed object."""
    displayed = []
    display = types.SimpleNamespace(display=displayed.append)
    ipython = types.SimpleNamespace(get_ipython=object, display=display)

    def show_and_capture(tokenizer, text, **options):
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "IPython", ipython)
            tokenizer.show(text, **options)
        return displayed.pop()

    return show_and_capture


@functools.cache
def get_tokenizer(name):
    if name == "bytes":
        return keras_tok.SentencePieceTokenizer(models.train_proto(600, byte_fallback=True))
    if name == "words":
        vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "tea", "##s", "東", "e\u0301"]
        return keras_tok.WordPieceTokenizer(vocabulary)
    return models.load_pretrained(name)


def list_group_texts(token_view):
    return [group.text for group in token_view.groups]


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", models.mark_hub_models("gpt2", "roberta", "t5", "bytes", "words"))
def test_all_text_and_all_ids_are_shown_once(name, show_in_notebook):
    tokenizer = get_tokenizer(name)
    for text in [
        UKRAINIAN,
        "a😀b",
        "  two  spaces \n",
        "مرحبا بالعالم",
        "नमस्ते",
        "ﬁ…\u200b",
        " ",
        "",
    ]:
        token_view = show_in_notebook(tokenizer, text)
        assert "".join(list_group_texts(token_view)) == text
        assert [i for group in token_view.groups for i in group.ids] == tokenizer([text])[0]
        assert "\ufffd" not in repr(token_view) + token_view._repr_html_()


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", models.mark_hub_models("gpt2", "roberta", "bytes"))
def test_tokens_that_share_a_character_are_grouped(name, show_in_notebook):
    token_view = show_in_notebook(get_tokenizer(name), "a😀b")
    assert list_group_texts(token_view) == ["a", "😀", "b"]
    assert len(token_view.groups[1].ids) == (4 if name == "bytes" else 2)


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.hub
@pytest.mark.parametrize("name", ["gpt2", "roberta", "t5"])
def test_token_is_shown_with_its_leading_space(name, show_in_notebook):
    assert list_group_texts(show_in_notebook(get_tokenizer(name), "Tea is hot")) == [
        "Tea",
        " is",
        " hot",
    ]


def test_special_tokens_are_named_and_padding_is_omitted(capsys):
    tokenizer = keras_tok.WordPieceTokenizer(
        get_tokenizer("words").get_vocabulary(), add_bos=True, add_eos=True, sequence_length=32
    )
    tokenizer.show("teas[MASK]☃", special_tokens_in_strings=True)
    assert capsys.readouterr().out.splitlines() == [
        "|[CLS]|tea|s|[MASK]|☃      |[SEP]|",
        "|2    |5  |6|4     |1 [UNK]|3    |",
    ]


def test_columns_align_and_wrap(show_in_notebook, monkeypatch):
    monkeypatch.setenv("COLUMNS", "10")
    assert repr(show_in_notebook(get_tokenizer("words"), "東e\u0301 teas")).splitlines() == [
        "|東|e\u0301|␣|",
        "|7 |8| |",
        "",
        "|tea|s|",
        "|5  |6|",
    ]


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.hub
def test_terminal_control_characters_are_escaped(show_in_notebook):
    output = repr(show_in_notebook(get_tokenizer("gpt2"), "\x1b[2J\r\x9b\u202e\0"))
    assert output.replace("\n", "").isprintable()
    assert r"\x1b" in output


def test_non_ascii_text_is_escaped_for_ascii_terminal(monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", stdout)
    get_tokenizer("words").show("東")
    stdout.seek(0)
    assert r"\u6771" in stdout.read()


class ParsedHtml(html.parser.HTMLParser):
    def __init__(self, token_view):
        super().__init__()
        self.tags, self.directions, self.text = set(), [], ""
        self.feed(token_view._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "div" or [name for name, _ in attributes] == ["dir"]:
            self.directions.append(dict(attributes)["dir"])

    def handle_data(self, data):
        self.text += data


@pytest.mark.usefixtures("eager_execution")
def test_html_is_escaped(show_in_notebook):
    tokenizer = keras_tok.WordPieceTokenizer(["<i>"], oov_token="<i>", split=False)
    page = ParsedHtml(show_in_notebook(tokenizer, "<script>alert('&amp;')</script>"))
    assert page.tags == {"div", "span", "bdi"}
    assert page.text == "<script>alert('&amp;')</script>0 <i>"


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.hub
def test_each_text_run_has_its_writing_direction(show_in_notebook):
    page = ParsedHtml(show_in_notebook(get_tokenizer("gpt2"), "مرحبا hot tea بك"))
    assert page.directions == ["rtl", "rtl", "ltr", "rtl"]


def test_batch_input_raises():
    with pytest.raises(TypeError, match="once for each text"):
        get_tokenizer("words").show(["tea"])
