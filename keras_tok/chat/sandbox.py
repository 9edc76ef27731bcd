"""Jinja's sandbox as transformers configures it, with limits on time and memory."""

import datetime
import inspect
import json
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.runtime
import jinja2.sandbox
import jinja2.utils
import jinja2.visitor
from jinja2 import nodes

from keras_tok.chat.limits import check_call, check_operator, current_budget, limit_filter

_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(["first", "last", "index", "index0"])


class Sandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    """Templates must pass through `BudgetInstrumenter`, and run with a `current_budget`."""

    intercepted_binops = frozenset(["+", "*", "**", "%"])

    def __init__(self, extension: type[jinja2.ext.Extension]) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[extension, jinja2.ext.loopcontrols],
            finalize=_charge_output,
        )
        filters = self.filters | {"tojson": _format_json}
        self.filters = {name: limit_filter(name, function) for name, function in filters.items()}
        self.filters |= {"charge step": _charge_step, "charge value": _charge_value}
        del self.globals["lipsum"]
        self.globals |= {
            "raise_exception": _raise_exception,
            "strftime_now": _format_current_time,
            # A template could reach the attributes of the classes themselves.
            "dict": _DictBuilder(),
            "namespace": _build_namespace,
        }

    def getattr(self, obj: Any, attribute: str) -> Any:
        # The base class reaches a dict's item only after catching an AttributeError.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) is jinja2.runtime.LoopContext and attribute in _LOOP_ATTRIBUTES:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        # The base class reaches the same result for these types after a dozen `isinstance` calls.
        if type(obj) in (str, _Namespace):
            return not attr.startswith("_")
        return super().is_safe_attribute(obj, attr, value)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        budget = current_budget.get()
        if isinstance(function, jinja2.runtime.Macro | jinja2.Undefined):
            budget.charge(1)
            return super().call(context, function, *args, **kwargs)
        args = tuple(list(each) if inspect.isgenerator(each) else each for each in args)
        method = getattr(function, "__wrapped__", function)  # The sandbox wraps `str.format`.
        # Jinja passes its own state under names with an underscore.
        arguments = [*args, *(value for name, value in kwargs.items() if name[0] != "_")]
        check_call(
            budget, getattr(method, "__name__", ""), getattr(method, "__self__", None), arguments
        )
        return budget.charge_value(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        budget = current_budget.get()
        if operator != "+" or type(left) is not str:
            check_operator(budget, operator, left, right)
        return budget.charge_value(self.binop_table[operator](left, right))


class BudgetInstrumenter(jinja2.visitor.NodeTransformer):
    """Makes loops, macros, concatenations and container literals charge the budget."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For | nodes.Macro | nodes.CallBlock | nodes.Block):
            text_size = sum(len(each.data) for each in node.find_all(nodes.TemplateData))
            step = build_filter("charge step", nodes.Const(text_size))
            node.body.insert(0, nodes.ExprStmt(step))
        if isinstance(node, nodes.For) and node.test:  # It also runs for the items that it skips.
            node.test = nodes.Or(build_filter("charge step", nodes.Const(0)), node.test)
        is_literal = isinstance(node, nodes.List | nodes.Dict) or (
            isinstance(node, nodes.Tuple) and node.ctx == "load"
        )
        if is_literal or isinstance(node, nodes.Concat):
            return build_filter("charge value", node)
        return node


def build_filter(name: str, value: Any, *arguments: nodes.Expr) -> nodes.Expr:
    """Names with a space are filters that the syntax of a template cannot refer to."""
    return nodes.Filter(value, name, list(arguments), [], None, None)


@jinja2.pass_context  # Prevents constant folding, which would run the filter at compile time.
def _charge_step(context: Any, text_size: int) -> None:
    # Most of a body's text is in branches that are not taken, so only a share counts as steps.
    current_budget.get().charge(1 + text_size // 256)


@jinja2.pass_context
def _charge_value(context: Any, value: Any) -> Any:
    budget = current_budget.get()
    if not isinstance(value, str):
        budget.measure(value)
    return budget.charge_value(value)


@jinja2.pass_context
def _charge_output(context: Any, value: Any) -> Any:
    budget = current_budget.get()
    budget.charge_output(str.__len__(value) if isinstance(value, str) else budget.measure(value))
    return value


class _Namespace(jinja2.utils.Namespace):
    """Rejects private names, through which a template could set Python's special methods."""

    def __setitem__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            raise jinja2.sandbox.SecurityError(
                f"a namespace attribute must not start with an underscore, but one is {name!r}"
            )
        super().__setitem__(name, value)

    def __repr__(self) -> str:
        return "<Namespace>"  # Its attributes may be nested namespaces of exponential size.


def _build_namespace(*args: Any, **kwargs: Any) -> _Namespace:
    namespace = _Namespace()
    for name, value in dict(*args, **kwargs).items():
        namespace[str(name)] = value
    return namespace


class _DictBuilder:
    def __call__(self, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return self._measure(dict(*args, **kwargs))

    def fromkeys(self, *args: Any) -> dict[Any, Any]:
        return self._measure(dict.fromkeys(*args))

    def _measure(self, result: dict[Any, Any]) -> dict[Any, Any]:
        current_budget.get().measure(result)
        return result


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _format_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Replaces Jinja's `tojson`, which escapes HTML and sorts the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _format_current_time(pattern: str) -> str:
    return datetime.datetime.now().strftime(pattern)
