"""Writes docs/reference.md from the signatures and docstrings of the public API.

python tools/make_reference.py
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import keras_tok
from keras_tok.layers import types
from keras_tok.tokenizers.streaming import DecodeStream

REFERENCE_PATH = Path(__file__).parents[1] / "docs/reference.md"
_HEADER = """# Reference

Each public signature with its docstring. `tools/make_reference.py` generates this page. \
Every layer also has
`get_config`, `from_config` and [`tf_resources`](saving-and-serving.md#jax-and-pytorch).
"""
_KERAS_MEMBERS = {"call", "compute_dtype", "compute_output_spec", "input_dtype", "tf_resources"}
_KERAS_MEMBERS |= {"get_config", "from_config"}
_MAX_LINE_LENGTH = 100


def format_signature(name: str, function: object) -> str:
    """Formats the source of a signature, which keeps its type aliases."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(function)))).body[0]
    arguments = definition.args
    positional = [each for each in arguments.args if each.arg not in ("self", "cls")]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults

    def format_parameter(parameter: ast.arg, default: ast.expr | None) -> str:
        return ast.unparse(parameter) + (f" = {ast.unparse(default)}" if default else "")

    parameters = list(map(format_parameter, positional, defaults))
    if arguments.vararg or arguments.kwonlyargs:
        parameters.append("*" + (ast.unparse(arguments.vararg) if arguments.vararg else ""))
    parameters += map(format_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parameters.append(f"**{ast.unparse(arguments.kwarg)}")
    result = "" if definition.name == "__init__" else f" -> {ast.unparse(definition.returns)}"
    line = f"{name}({', '.join(parameters)}){result}"
    if len(line) > _MAX_LINE_LENGTH:
        line = "\n".join([f"{name}(", *(f"    {each}," for each in parameters), f"){result}"])
    return f"```text\n{line}\n```"


def format_docstring(value: object) -> Iterator[str]:
    for paragraph in filter(None, (inspect.getdoc(value) or "").split("\n\n")):
        title, _, body = paragraph.partition("\n")
        if paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        elif title in ("Args:", "Raises:"):
            entries = re.findall(r"(?ms)^    (\S+): (.*?)(?=^    \S|\Z)", body)
            verb = "raises " if title == "Raises:" else ""
            yield "\n".join(f"- {verb}`{name}`: {' '.join(text.split())}" for name, text in entries)
        else:
            yield paragraph


def format_class(documented_class: type, public_classes: list[type]) -> Iterator[str]:
    if documented_class in public_classes:
        yield format_signature(documented_class.__name__, documented_class.__init__)
    yield from format_docstring(documented_class)
    bases = [base for base in documented_class.__mro__[1:] if base in public_classes]
    if bases:
        name = bases[0].__name__
        yield f"It also has the members of [`{name}`](#{name.lower()})."
    for name, member in inspect.getmembers(documented_class):
        function = member.fget if isinstance(member, property) else member
        source = inspect.getattr_static(documented_class, name)
        is_inherited = bases and inspect.getattr_static(bases[0], name, None) is source
        is_function = inspect.isfunction(function) or inspect.ismethod(function)
        if not (is_function and function.__module__.startswith("keras_tok.")) or is_inherited:
            continue
        if (name.startswith("_") and name != "__call__") or name in _KERAS_MEMBERS:
            continue
        if not inspect.getdoc(function) or function.__qualname__ == "TextLayer.__call__":
            continue
        yield f"### `{documented_class.__name__}.{name}`"
        if not isinstance(member, property):
            yield format_signature("layer" if name == "__call__" else name, function)
        yield from format_docstring(function)


def build_reference() -> str:
    exports = [getattr(keras_tok, name) for name in keras_tok.__all__]
    public_classes = list(filter(inspect.isclass, exports))
    aliases = [line for line in inspect.getsource(types).splitlines() if line.startswith("type ")]
    blocks = [_HEADER.strip()]
    for export in sorted([*exports, DecodeStream], key=lambda each: each.__name__.lower()):
        blocks.append(f"## {export.__name__}")
        if inspect.isclass(export):
            blocks += format_class(export, public_classes)
        else:
            blocks += [format_signature(export.__name__, export), *format_docstring(export)]
    blocks += ["## Types", "\n".join(["```text", *aliases, "```"])]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(build_reference(), "utf-8")
