"""Replaces a literal string, or the matches of a regex."""

from collections.abc import Callable

from keras_tok.ops.core import re2
from keras_tok.ops.core.text import Text
from keras_tok.ops.regex.compiler import compile_regex
from keras_tok.spec.normalizers import Replace


def build_replace_step(stage: Replace) -> Callable[[Text], Text]:
    """Returns the step for `stage`. A replacement is aligned to the last character of its match."""
    regex = compile_regex(stage.pattern) if stage.is_regex else None
    if not stage.pattern or (regex and regex.is_zero_width):
        raise ValueError(f"The pattern {stage.pattern!r} of a 'Replace' matches no character.")

    def replace_matches(text: Text) -> Text:
        starts, ends = (
            regex.find_bytes(text) if regex else text.find(re2.escape_literal(stage.pattern))
        )
        return text.edit(starts, ends, stage.content.encode(), anchors=ends - 1)

    return replace_matches
