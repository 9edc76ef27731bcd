"""Bounds the time and memory of a template, which is untrusted code from a model's files."""

import contextvars
import functools
import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any

# A rendering may take this many steps and write this many characters, plus a share for its data.
BASE_STEP_LIMIT, BASE_SIZE_LIMIT = 50_000, 2**20
_CHARACTERS_PER_STEP = 1024
_MAX_INTEGER_BITS = 4096
_MAX_WIDTH = 256
# The arguments of these filters and methods multiply the size of their result.
_WIDTH_FUNCTIONS = frozenset(
    {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "tojson", "wordwrap", "batch"}
    | {"slice", "round", "urlize", "to_bytes", "translate"}
)
_CONSTANT_TIME_FUNCTIONS = frozenset(["length", "count", "first", "last", "default", "get"])
_LARGE_FORMAT_WIDTH = re.compile(r"%[-+ #0.\d]*(?:\*|\d{4})|\{[^{}:]*:[^{}]*(?:\{|\d{4})")


class TemplateLimitError(ValueError):
    """A template has exceeded a limit."""


class Budget:
    """Counts the steps of one rendering: loop iterations, calls, and the data that they handle."""

    def __init__(self, messages: Sequence[Any], variables: Mapping[str, Any]) -> None:
        self._data: Any = (messages, variables)
        self.step_count = self._output_size = 0
        self._step_limit, self._size_limit = BASE_STEP_LIMIT, BASE_SIZE_LIMIT

    def charge(self, step_count: int) -> None:
        self.step_count += step_count
        if self.step_count > self._step_limit:
            self._add_share_for_data()
            if self.step_count > self._step_limit:
                raise TemplateLimitError(f"takes more than {self._step_limit:,} steps")

    def charge_output(self, size: int) -> None:
        self._output_size += size
        if self._output_size > self._size_limit:
            self.check_size(self._output_size)

    def check_size(self, size: int) -> None:
        if size > self._size_limit:
            self._add_share_for_data()
            if size > self._size_limit:
                raise TemplateLimitError(f"writes more than {self._size_limit:,} characters")

    def charge_value[Value](self, value: Value) -> Value:
        """Accounts for reading or building the outermost level of `value`."""
        if isinstance(value, str):
            if (size := str.__len__(value)) >= _CHARACTERS_PER_STEP:
                self.check_size(size)
                self.charge(size // _CHARACTERS_PER_STEP)
        elif isinstance(value, Sized):
            self.charge(len(value))
        elif isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
            raise TemplateLimitError(f"computes an integer of over {_MAX_INTEGER_BITS} bits")
        return value

    def measure(self, value: Any) -> int:
        """Returns about the length of `value` as text. Shared items count each time."""
        size = 0
        for item_count, size in _accumulate_sizes(value):
            self.charge(item_count)
            self.check_size(size)
        return size

    def _add_share_for_data(self) -> None:
        """Measuring the data is left until a base limit is reached, which it rarely is."""
        if self._data is not None:
            message_count, size = (
                len(self._data[0]),
                max(s for _, s in _accumulate_sizes(self._data)),
            )
            # Real templates rescan all messages, or copy all text, for each message.
            rescans = message_count * (16 * message_count + size // 64)
            self._step_limit += 8 * size + rescans
            self._size_limit += 32 * size
            self._data = None


def _accumulate_sizes(value: Any) -> Iterator[tuple[int, int]]:
    """Yields the item count of each nested container, with the total size so far."""
    pending, size = [[value]], 0
    while pending:
        items = pending.pop()
        for item in items:
            size += 4 + (str.__len__(item) if isinstance(item, str) else 0)
            if isinstance(item, dict):
                pending += [*item], [*item.values()]
            elif isinstance(item, list | tuple):
                pending.append(list(item))
        yield len(items), size


current_budget: contextvars.ContextVar[Budget] = contextvars.ContextVar("budget")


def check_operator(budget: Budget, operator: str, left: Any, right: Any) -> None:
    """Raises before an operator allocates too much."""
    if operator == "*":
        for sequence, count in ((left, right), (right, left)):
            if isinstance(sequence, Sized) and isinstance(count, int):
                budget.check_size(count * (budget.measure(sequence) - 4))
    elif operator == "**" and isinstance(left, int) and isinstance(right, int):
        if (left.bit_length() - 1) * right > _MAX_INTEGER_BITS:
            raise TemplateLimitError(f"computes an integer of over {_MAX_INTEGER_BITS} bits")
    elif operator == "%" and isinstance(left, str):
        _check_format(budget, left, right)
    elif isinstance(left, list | tuple):  # Doubling a list of long strings takes few steps.
        budget.measure((left, right))


def check_call(budget: Budget, name: str, subject: Any, arguments: Sequence[Any]) -> None:
    """The same for a filter, or for a method of `subject`."""
    budget.charge(1)
    if name in _CONSTANT_TIME_FUNCTIONS:
        return
    budget.charge_value(subject)
    if name in _WIDTH_FUNCTIONS:
        for argument in arguments:
            width = argument if isinstance(argument, int) else budget.measure(argument)
            if abs(width) > _MAX_WIDTH:
                raise TemplateLimitError(f"passes a width of over {_MAX_WIDTH} to `{name}`")
    elif name == "replace" and len(arguments) > 1:
        budget.check_size(str(subject).count(str(arguments[0])) * len(str(arguments[1])))
    elif name == "join" and arguments:
        # The filter's subject is the method's argument.
        pair = (subject, arguments[0])
        budget.check_size(math.prod(len(each) if isinstance(each, Sized) else 1 for each in pair))
        budget.measure(pair)
    elif name in ("format", "format_map") and isinstance(subject, str):
        _check_format(budget, subject, arguments)


def _check_format(budget: Budget, text: str, arguments: Any) -> None:
    if _LARGE_FORMAT_WIDTH.search(text):
        raise TemplateLimitError("formats a value with a variable or very large width")
    budget.check_size((text.count("%") + text.count("{")) * budget.measure(arguments))


def limit_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a Jinja filter that charges the current budget."""
    subject_index = int(hasattr(function, "jinja_pass_arg"))  # Jinja may pass a context first.

    @functools.wraps(function)
    def call_filter(*args: Any, **kwargs: Any) -> Any:
        budget, subject = current_budget.get(), args[subject_index]
        if inspect.isgenerator(subject):
            subject = list(subject)
            budget.measure(subject)
            args = (*args[:subject_index], subject, *args[subject_index + 1 :])
        check_call(budget, name, subject, [*args[subject_index + 1 :], *kwargs.values()])
        result = function(*args, **kwargs)
        return result if name in _CONSTANT_TIME_FUNCTIONS else budget.charge_value(result)

    return call_filter
