"""A template is untrusted code, so its time and memory are bounded."""

import json
import zipfile

import keras
import pytest

import keras_tok
from keras_tok.chat.jinja import compile_template
from keras_tok.chat.limits import TemplateLimitError
from tests.chat.templates import user
from tests.harness import build_model
from tests.preprocessors.small_vocabulary import build_tokenizer

LOOP = "{% for _ in range(99999) %}"
NESTED_LOOPS = LOOP * 3 + "{% endfor %}" * 3
GROWTH_TEMPLATE = (
    "{% set ns = namespace(x=INITIAL) %}"
    "{% for _ in range(99) %}{% set ns.x = STEP %}{% endfor %}{{ ns.x }}"
)


def build_growth_template(initial, step):
    return GROWTH_TEMPLATE.replace("INITIAL", initial).replace("STEP", step)


@pytest.mark.parametrize(
    "source",
    [
        NESTED_LOOPS,
        "{% set r = range(999) %}{% for _ in r %}{% for _ in r if false %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% set s = 'a' * 99999 %}{% for _ in range(999) %}{{ s }}{% endfor %}",
        "{{ 'a' * 10 ** 10 }}",
        "{{ [[1] * 9999] * 9999 }}",
        "{{ 10 ** (10 ** 10) }}",
        "{{ 'a' | center(10 ** 10) }}",
        "{{ 'a'.ljust(10 ** 10) }}",
        "{{ '%9999999999s' % 'a' }}",
        "{{ '{:>{}}'.format('a', 10 ** 10) }}",
        "{{ ('a' * 99999).replace('a', 'b' * 99999) }}",
        "{{ range(9999) | map('string') | join('a' * 999999) }}",
        "{{ ('a' * 999999).join('a' * 9999) }}",
        build_growth_template("'a'", "ns.x ~ ns.x"),
        build_growth_template("'a'", "ns.x + ns.x"),
        build_growth_template("['a']", "ns.x + ns.x"),
        build_growth_template("'a'", "[ns.x, ns.x]"),
        build_growth_template("'a'", "dict(a=ns.x, b=ns.x)"),
        build_growth_template("3", "ns.x * ns.x"),
        build_growth_template("'\"'", "ns.x | tojson"),
    ],
)
def test_expensive_template_raises(source):
    with pytest.raises(TemplateLimitError, match="The chat template"):
        compile_template(source).render([user("Q")], {})


@pytest.mark.parametrize(
    "source",
    [
        "{{ namespace(__html__=1) }}",
        "{% set ns = namespace() %}{% set ns._x = 1 %}",
        "{{ dict.mro() }}",
        "{{ lipsum(5) }}",
    ],
)
def test_python_internals_are_inaccessible(source):
    with pytest.raises(Exception, match=r"underscore|has no attribute|undefined"):
        compile_template(source).render([], {})


def test_limits_scale_with_the_conversation():
    source = (
        "{% set ns = namespace(text='') %}{% for m in messages %}{% for other in messages %}"
        "{% endfor %}{% set ns.text = ns.text + m.content | trim %}{% endfor %}{{ ns.text }}"
    )
    messages = [user("a" * 6000) for _ in range(500)]
    assert compile_template(source).render(messages, {}).text == "a" * 3_000_000


def test_saved_model_with_an_expensive_template_raises(tmp_path):
    template = "{% for m in messages %}{{ m.content }}[SEP]{% endfor %}"
    chat = keras_tok.ChatPreprocessor(build_tokenizer(), 8, chat_template=template)
    build_model(chat, {"role": [["user"]], "content": [["tea"]]}).save(tmp_path / "model.keras")
    with (
        zipfile.ZipFile(tmp_path / "model.keras") as source,
        zipfile.ZipFile(tmp_path / "edited.keras", "w") as target,
    ):
        for name in source.namelist():
            data = source.read(name).replace(
                json.dumps(template).encode(), json.dumps(NESTED_LOOPS).encode()
            )
            target.writestr(name, data)
    with pytest.raises((TypeError, ValueError), match=r"takes more than .* steps"):
        keras.saving.load_model(tmp_path / "edited.keras", safe_mode=True)
