"""Compiles and runs a template, instrumented to report where each message is in its output."""

import contextvars
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jinja2
import jinja2.ext
import jinja2.visitor
from jinja2 import nodes

from keras_tok.chat.limits import BASE_SIZE_LIMIT, Budget, TemplateLimitError, current_budget
from keras_tok.chat.sandbox import BudgetInstrumenter, Sandbox, build_filter

type Span = tuple[int, int]

# Jinja collects the output of these nodes in a buffer, so it has no position while they run.
_BUFFERED_NODES = (nodes.Macro, nodes.CallBlock, nodes.FilterBlock, nodes.AssignBlock)


class Rendering(NamedTuple):
    """A template's output. All positions are character indices into `text`."""

    text: str
    # By message index, the output of the loop iteration for that message, if there is any.
    turns: dict[int, Span]
    # Where each such iteration starts, and where each loop over messages ends.
    boundaries: list[int]
    # For each `{% generation %}` block, a lower bound of its position, and its output.
    generation_blocks: list[tuple[int, str]]
    step_count: int


class _Recorder:
    """Collects a template's output, and the events that its instrumented nodes report."""

    def __init__(self, messages: Sequence[Any]) -> None:
        self.chunks: list[str] = []
        self._message_indices = {id(message): index for index, message in enumerate(messages)}
        self._active_loop: int | None = None
        self._iterations: list[tuple[int, int | None]] = []  # A chunk index and a message index.
        self._generation_blocks: list[tuple[int, str]] = []

    def enter_iteration(self, loop_id: int, item: Any) -> None:
        """Ignores loops inside a message's iteration, which look ahead at other messages."""
        message_index = self._message_indices.get(id(item))
        if self._active_loop == loop_id or (
            self._active_loop is None and message_index is not None
        ):
            self._active_loop = loop_id
            self._iterations.append((len(self.chunks), message_index))

    def exit_loop(self, loop_id: int) -> None:
        if self._active_loop == loop_id:
            self._active_loop = None
            self._iterations.append((len(self.chunks), None))

    def add_generation_block(self, text: str) -> None:
        self._generation_blocks.append((len(self.chunks), text))

    def build_rendering(self, step_count: int) -> Rendering:
        positions = list(itertools.accumulate(map(str.__len__, self.chunks), initial=0))
        boundaries = [positions[chunk_index] for chunk_index, _ in self._iterations]
        turns: dict[int, Span] = {}
        spans = itertools.pairwise(boundaries)
        for (_, index), (start, end) in zip(self._iterations, spans, strict=False):
            # Other passes over the messages validate or count them, and write only whitespace.
            if index is not None and end > start:
                other_start, other_end = turns.get(index, (0, 0))
                if end - start > other_end - other_start:
                    turns[index] = start, end
        blocks = [(positions[chunk_index], text) for chunk_index, text in self._generation_blocks]
        return Rendering("".join([*self.chunks, ""]), turns, boundaries, blocks, step_count)


_recorder: contextvars.ContextVar[_Recorder] = contextvars.ContextVar("recorder")


@jinja2.pass_context  # Prevents constant folding, which would run the filter at compile time.
def _enter_iteration(context: Any, loop_id: int, item: Any) -> None:
    _recorder.get().enter_iteration(loop_id, item)


@jinja2.pass_context
def _exit_loop(context: Any, loop_id: int) -> None:
    _recorder.get().exit_loop(loop_id)


class _LoopInstrumenter(jinja2.visitor.NodeTransformer):
    """Makes each loop that writes straight to the output report its iterations."""

    def __init__(self) -> None:
        self._loop_ids = itertools.count()

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        return node if isinstance(node, _BUFFERED_NODES) else super().generic_visit(node)

    def visit_For(self, loop: nodes.For) -> list[nodes.Node]:
        if loop.recursive:
            return [loop]
        self.generic_visit(loop)
        if not isinstance(loop.target, nodes.Name):
            return [loop]
        loop_id, item = nodes.Const(next(self._loop_ids)), nodes.Name(loop.target.name, "load")
        loop.body.insert(0, nodes.ExprStmt(build_filter("enter iteration", loop_id, item)))
        return [loop, nodes.ExprStmt(build_filter("exit loop", loop_id))]


class _GenerationExtension(jinja2.ext.Extension):
    """`{% generation %}` marks the text that the model generates."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Any) -> nodes.Node:
        line_number = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_record"), [], [], body).set_lineno(line_number)

    def _record(self, caller: Callable[[], str]) -> str:
        text = caller()
        _recorder.get().add_generation_block(text)
        return text


@functools.cache
def _get_environment() -> jinja2.Environment:
    environment = Sandbox(_GenerationExtension)
    environment.filters |= {"enter iteration": _enter_iteration, "exit loop": _exit_loop}
    return environment


class JinjaTemplate:
    """A compiled template, and what its syntax tree shows.

    Attributes:
        literals: All literal text in the template, joined by NUL.
        variable_names: The names that the template reads.
        has_generation_blocks: Whether it uses `{% generation %}`.
        prompt_variable_names: The variables that decide the generation prompt, or None if the
            messages or the template's own state may decide it too.
    """

    def __init__(self, source: str) -> None:
        if len(source) > BASE_SIZE_LIMIT // 4:
            raise ValueError(
                f"The chat template has {len(source):,} characters. Expected at most "
                f"{BASE_SIZE_LIMIT // 4:,}."
            )
        environment = _get_environment()
        try:
            tree = environment.parse(source)
            self.literals = "\0".join(
                [node.data for node in tree.find_all(nodes.TemplateData)]
                + [node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]
            )
            self.variable_names = _find_names(tree, "load")
            self.has_generation_blocks = tree.find(nodes.ExtensionAttribute) is not None
            self.prompt_variable_names = _find_prompt_variable_names(tree)
            tree = (
                _LoopInstrumenter()
                .visit(BudgetInstrumenter().visit(tree))
                .set_environment(environment)
            )
            self._template = environment.from_string(tree)
            self._template.globals = dict(self._template.globals)  # A ChainMap copies slowly.
        except jinja2.TemplateSyntaxError as error:
            raise ValueError(
                f"The chat template has a syntax error in line {error.lineno}: {error}"
            ) from error
        except (RecursionError, SyntaxError) as error:
            raise ValueError(f"The chat template is nested too deeply: {error}") from error

    def render(self, messages: Sequence[Any], variables: Mapping[str, Any]) -> Rendering:
        """Renders `messages`, which must be distinct objects."""
        recorder, budget = _Recorder(messages), Budget(messages, variables)
        recorder_token, budget_token = _recorder.set(recorder), current_budget.set(budget)
        try:
            # `extend` appends each chunk as it arrives, so the recorder sees the current count.
            recorder.chunks.extend(self._template.generate(variables, messages=messages))
        except (TemplateLimitError, RecursionError) as error:
            reason = error if isinstance(error, TemplateLimitError) else "recurses too deeply"
            raise TemplateLimitError(
                f"The chat template {reason} for a conversation of {len(messages)} messages, "
                "which is far beyond what a model's template needs. Pass another `chat_template`."
            ) from None
        finally:
            _recorder.reset(recorder_token)
            current_budget.reset(budget_token)
        return recorder.build_rendering(budget.step_count)


@functools.lru_cache(maxsize=16)
def compile_template(source: str) -> JinjaTemplate:
    return JinjaTemplate(source)


def _find_names(node: nodes.Node, context: str) -> set[str]:
    candidates = [node, *node.find_all(nodes.Name)]
    return {
        each.name for each in candidates if isinstance(each, nodes.Name) and each.ctx == context
    }


def _find_prompt_variable_names(tree: nodes.Template) -> tuple[str, ...] | None:
    """Inspects what follows the last loop, and each `if` that tests `add_generation_prompt`."""
    flag = "add_generation_prompt"
    after_last_loop = itertools.takewhile(
        lambda node: not (isinstance(node, nodes.For) or node.find(nodes.For)), reversed(tree.body)
    )
    conditionals = [
        node for node in tree.find_all(nodes.If) if flag in _find_names(node.test, "load")
    ]
    names = {
        name for node in (*after_last_loop, *conditionals) for name in _find_names(node, "load")
    } - {flag}
    macro_names = {macro.name for macro in tree.find_all(nodes.Macro)}
    state_names = {"messages", "strftime_now", *macro_names, *_find_names(tree, "store")}
    return None if names & state_names else tuple(sorted(names))
