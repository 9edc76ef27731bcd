"""Vectorized rules for the most common split patterns.

Each pattern is restated as a predicate on a character and its neighbours, which is faster than the
compiled regex that handles all other patterns.
"""

import functools
from collections.abc import Callable

import tensorflow as tf

from keras_tok.ops.core.arrays import (
    build_ranges,
    find_indices,
    select,
    shift_left,
    shift_right,
    take,
)
from keras_tok.ops.core.control_flow import run_branch
from keras_tok.ops.core.re2 import escape_literal
from keras_tok.ops.core.text import Text
from keras_tok.ops.pre_tokenizers.classified_text import (
    ACCENT,
    BLANK,
    CASELESS,
    LITERAL_SYMBOLS,
    LONG_CONTRACTION,
    LONG_S,
    NEWLINE,
    NUMBER,
    SHORT_CONTRACTION,
    SYMBOL,
    UPPER,
    ClassifiedText,
    build_character_classes,
)
from keras_tok.ops.pre_tokenizers.words import Boundaries
from keras_tok.spec import split_patterns
from keras_tok.spec.pre_tokenizers import PreTokenizer, SplitByPattern


def find_gpt2_starts(text: ClassifiedText) -> tf.Tensor:
    """Returns the mask of word starts: "It's  42" -> "It", "'s", " ", " 42" """
    is_word = text.classes > BLANK
    class_masks = is_word, text.classes >= NUMBER, text.classes >= UPPER
    class_changes = functools.reduce(
        tf.logical_or, [tf.not_equal(mask, shift_right(mask)) for mask in class_masks]
    )
    has_leading_space = is_word & text.is_after(tf.equal(text.classes, BLANK))
    is_start = (
        (class_changes & ~has_leading_space) | (text.is_before(is_word) & ~is_word) | text.is_start
    )
    apostrophes, after_contractions = _find_contractions(text, is_start, ignore_case=False)
    return (is_start & ~shift_right(apostrophes)) | after_contractions


def find_cl100k_starts(
    text: ClassifiedText, *, max_digits: int = 3, keep_trailing_whitespace: bool = True
) -> tf.Tensor:
    """Returns the mask of word starts: "(It's 2024!\\n" -> "(It", "'s", " ", "202", "4", "!\\n"

    The options select the variants of Llama 3 and Qwen.
    """
    is_letter = text.classes >= UPPER
    is_symbol = (text.classes > BLANK) & (text.classes < NUMBER)
    symbol_starts, word_starts = _find_word_starts(text, is_symbol, is_letter, max_digits)
    _, after_contractions = _find_contractions(text, symbol_starts, ignore_case=True)

    # Newlines belong to the same word as the symbols before them.
    is_newline = tf.equal(text.classes, NEWLINE)
    follows_symbol = is_newline & text.is_after(is_symbol)
    after_newlines = text.build_mask(
        text.find_run_lasts(is_newline, find_indices(follows_symbol)) + 1
    )
    space_starts = (
        _find_whitespace_starts(text, keep_trailing_whitespace) & ~follows_symbol
    ) | after_newlines
    return word_starts | after_contractions | space_starts


def find_o200k_starts(
    text: ClassifiedText, *, max_digits: int = 3, contractions: bool = True
) -> tf.Tensor:
    """Returns the mask of word starts: "McDonald's 2024" -> "Mc", "Donald's", " ", "202", "4"

    The options select Mistral's Tekken variant.
    """
    starts, ends = Text(text.class_string).find(_format_word_end_pattern(contractions))
    text = ClassifiedText(text.class_string, text.build_mask(ends))
    is_accent = tf.equal(text.classes, ACCENT)
    is_letter = (text.classes >= UPPER) | is_accent
    is_symbol = (text.classes > BLANK) & (text.classes < NUMBER) & ~is_accent
    _, word_starts = _find_word_starts(text, is_symbol, is_letter, max_digits)
    is_start = (
        word_starts | _find_case_starts(text, is_accent) | _find_whitespace_starts(text, False)
    )
    return is_start & ~text.build_mask(build_ranges(starts + 1, ends)[0])


def _format_word_end_pattern(contractions: bool) -> str:
    """Returns a regex for the o200k word endings that depend on more than adjacent characters.

    These are symbol runs that contain accents or precede newlines, and contractions.
    """
    symbol, accent = f"[{escape_literal(LITERAL_SYMBOLS)}{SYMBOL:c}]", f"{ACCENT:c}"
    symbol_or_accent = f"(?:{symbol}|{accent})"
    pattern = f"(?:(?: |{symbol}){symbol}+{accent}{symbol_or_accent}*| ?{symbol}+\n)[\n/]*"
    suffixes = "|".join(_get_contraction_patterns(ignore_case=True))
    return f"{pattern}|[A-z{accent}]'(?:{suffixes})" if contractions else pattern


def _find_word_starts(
    text: ClassifiedText, is_symbol: tf.Tensor, is_letter: tf.Tensor, max_digits: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the start masks of symbol runs, and of all words other than whitespace.

    A run of letters includes one preceding space or symbol.
    """
    is_number = tf.equal(text.classes, NUMBER)
    symbol_starts = is_symbol & ~text.is_after(is_symbol | tf.equal(text.classes, BLANK))
    letter_starts = is_letter & ~text.is_after(
        is_letter | _is_horizontal_space(text) | symbol_starts
    )
    number_starts = is_number if max_digits == 1 else text.mask_every_nth(is_number, max_digits)
    return symbol_starts, text.is_start | symbol_starts | letter_starts | number_starts


def _find_whitespace_starts(text: ClassifiedText, keep_trailing_whitespace: bool) -> tf.Tensor:
    """Returns the mask of word starts in whitespace.

    A whitespace run is split after its last newline, and before a final space that precedes a word.
    """
    is_space, is_newline = text.classes <= BLANK, tf.equal(text.classes, NEWLINE)
    is_horizontal_space = _is_horizontal_space(text)
    indents = find_indices(is_horizontal_space & text.is_after(is_newline))
    # Excluding the single spaces between words leaves far fewer runs to search.
    indent_lasts = text.find_run_lasts(is_horizontal_space & text.is_after(is_space), indents)
    is_last_indent = ~take(text.is_before(is_newline), indent_lasts)
    if keep_trailing_whitespace:
        is_last_indent &= take(text.has_next, indent_lasts)
    run_starts = is_space & ~text.is_after(is_space)
    last_spaces = is_horizontal_space & text.is_before(~is_space)
    return run_starts | last_spaces | text.build_mask(select(indents, is_last_indent))


def _is_horizontal_space(text: ClassifiedText) -> tf.Tensor:
    return (text.classes <= BLANK) & ~tf.equal(text.classes, NEWLINE)


def _find_case_starts(text: ClassifiedText, is_accent: tf.Tensor) -> tf.Tensor:
    """Marks uppercase letters that start a word in a letter run: "aB", "a漢Bc", "漢BC"."""
    is_upper = (text.classes >= UPPER) & (text.classes < CASELESS)
    is_caseless = tf.equal(text.classes, CASELESS) | is_accent
    after_lower = text.is_after(text.classes > CASELESS)
    after_caseless = is_upper & text.is_after(is_caseless)

    def skip_caseless_runs() -> tf.Tensor:
        past_lower = text.find_run_lasts(is_caseless, find_indices(is_caseless & after_lower)) + 1
        upper_indices = find_indices(after_caseless)
        has_next_letter = text.is_before(is_caseless | (text.classes >= UPPER))
        trailing_upper_indices = select(
            upper_indices, ~take(has_next_letter, text.find_run_lasts(is_upper, upper_indices))
        )
        return after_lower | text.build_mask(tf.concat([past_lower, trailing_upper_indices], 0))

    return is_upper & run_branch(
        tf.reduce_any(after_caseless), skip_caseless_runs, lambda: after_lower
    )


def _find_contractions(
    text: ClassifiedText, is_start: tf.Tensor, ignore_case: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns masks of the apostrophes that start a contraction, and of the character after it.

    Example: "I'll go" -> true at index 1, and true at index 4.
    """
    class_string = text.class_string
    # The letters are overwritten too, because a capture group would force RE2's slow path.
    replacements = f"{SHORT_CONTRACTION:c}a", f"{LONG_CONTRACTION:c}aa"
    for replacement, suffixes in zip(
        replacements, _get_contraction_patterns(ignore_case), strict=True
    ):
        class_string = tf.strings.regex_replace(class_string, f"'(?:{suffixes})", replacement)
    classes, can_start = tf.io.decode_raw(class_string, tf.uint8), is_start & text.has_next
    is_short = can_start & tf.equal(classes, SHORT_CONTRACTION)
    is_long = can_start & tf.equal(classes, LONG_CONTRACTION) & shift_left(text.has_next)
    return is_short | is_long, shift_right(is_short, 2) | shift_right(is_long, 3)


def _get_contraction_patterns(ignore_case: bool) -> tuple[str, str]:
    """Returns the patterns, over class ids, of the one-letter and two-letter contractions."""
    if ignore_case:
        return f"(?i:[stmd{LONG_S:c}])", "(?i:re|ve|ll)"
    return "[stmd]", "re|ve|ll"


_RULES: dict[str, Callable[[ClassifiedText], tf.Tensor]] = {
    "gpt2": find_gpt2_starts,
    "cl100k": find_cl100k_starts,
    "llama3": functools.partial(find_cl100k_starts, keep_trailing_whitespace=False),
    "qwen2": functools.partial(find_cl100k_starts, keep_trailing_whitespace=False, max_digits=1),
}
# These use a regex that would match across the boundaries set by an earlier pre-tokenizer.
_FIRST_STAGE_RULES: dict[str, Callable[[ClassifiedText], tf.Tensor]] = {
    "o200k": find_o200k_starts,
    "tekken": functools.partial(find_o200k_starts, max_digits=1, contractions=False),
}


def build_known_pre_tokenizer(
    stage: SplitByPattern, is_first: bool
) -> Callable[[Boundaries], Boundaries] | None:
    """Returns a rule-based step that is equivalent to `stage`, or None if there is no rule."""
    rule = (_RULES | _FIRST_STAGE_RULES if is_first else _RULES).get(
        get_known_pattern_name(stage) or ""
    )
    if rule is None:
        return None

    def split_by_rule(boundaries: Boundaries) -> Boundaries:
        text = ClassifiedText(build_character_classes()(boundaries.text), boundaries.is_start)
        return boundaries._replace(is_start=rule(text))

    return split_by_rule


def get_known_pattern_name(stage: PreTokenizer) -> str | None:
    # The matches of these patterns cover the whole text, so the two behaviors are equivalent.
    match stage:
        case SplitByPattern(pattern, "Isolated") | SplitByPattern(pattern, "Removed", True):
            return split_patterns.NAMES_BY_PATTERN.get(pattern)
    return None
