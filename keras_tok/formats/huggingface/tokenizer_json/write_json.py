"""Converts a spec to a tokenizer.json from which `tokenizers` produces the same ids."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_tok.formats.huggingface.tokenizer_json.components import (
    Json,
    wrap_in_sequence,
    write_byte_level,
    write_decoder,
    write_normalizer,
    write_pre_tokenizers,
)
from keras_tok.formats.huggingface.tokenizer_json.read_json import ADDED_TOKEN_FLAGS
from keras_tok.formats.huggingface.tokenizer_json.write_whitespace import (
    build_whitespace_stages,
    raise_inexpressible,
)
from keras_tok.ops.core.re2 import format_longest_match
from keras_tok.ops.models.bpe.merge_trees import compute_merge_trees
from keras_tok.ops.normalizers.precompiled import parse_precompiled_rules
from keras_tok.spec import (
    BPE,
    SPACE_SYMBOL,
    PieceLookup,
    TemplateItem,
    TokenizerSpec,
    Unigram,
    WordLevel,
    WordPiece,
)
from keras_tok.spec.decoders import Decoder
from keras_tok.spec.normalizers import Precompiled
from keras_tok.spec.pre_tokenizers import (
    ByteLevel,
    PreTokenizer,
    SplitBeforeSpaces,
    SplitByPattern,
)
from keras_tok.spec.split_patterns import parse_split_pattern


def write_tokenizer_json(spec: TokenizerSpec) -> dict[str, Any]:
    model = _write_model(spec)
    whitespace_stages, ids = build_whitespace_stages(spec), spec.vocabulary.ids
    _check_protected_pieces(spec)
    pre_tokenizers = [
        *whitespace_stages.pre_tokenizers,
        *_build_pre_tokenizers(spec, whitespace_stages.byte_level_prefix),
    ]
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [
            {"id": ids[token.content], "content": token.content}
            | {flag: getattr(token, flag) for flag in ADDED_TOKEN_FLAGS}
            for token in sorted(whitespace_stages.added, key=lambda token: ids[token.content])
        ],
        "normalizer": wrap_in_sequence(
            list(map(write_normalizer, whitespace_stages.normalizers)), "normalizers"
        ),
        "pre_tokenizer": wrap_in_sequence(
            list(write_pre_tokenizers(pre_tokenizers)), "pretokenizers"
        ),
        "post_processor": wrap_in_sequence(list(_write_post_processors(spec)), "processors"),
        "decoder": wrap_in_sequence(list(map(write_decoder, _select_decoders(spec))), "decoders"),
        "model": model,
    }


def _check_protected_pieces(spec: TokenizerSpec) -> None:
    for step in spec.normalizers:
        if isinstance(step, Precompiled) and step.protected:
            character_rules, sequence_rules = parse_precompiled_rules(step.charsmap)
            for piece in step.protected:
                if (
                    piece.translate(character_rules).replace(" ", SPACE_SYMBOL) != piece
                    or piece in sequence_rules
                ):
                    raise_inexpressible(
                        f"exclude the user-defined piece {piece!r} from normalization"
                    )


def _build_pre_tokenizers(spec: TokenizerSpec, byte_level_prefix: bool) -> Iterator[PreTokenizer]:
    model, user_defined = spec.model, list(spec.get_user_defined_tokens().values())
    tokens = spec.list_model_tokens() + user_defined
    if user_defined:  # Each becomes a word, which `ignore_merges` then looks up.
        yield SplitByPattern(format_longest_match(user_defined))
    steps = [step for step in spec.pre_tokenizers if step != SplitBeforeSpaces()]
    uses_builtin_regex = spec.byte_level and steps[-1:] == [parse_split_pattern("gpt2")]
    yield from steps[:-1] if uses_builtin_regex else steps
    if spec.byte_level:
        yield ByteLevel(byte_level_prefix, use_regex=uses_builtin_regex)

    # `tokenizers` matches the text "<0x41>" to a byte piece. A split that no token spans prevents
    # that.
    has_unscored_tokens = isinstance(model, Unigram) and None in model.scores
    if (
        model.byte_fallback
        and (has_unscored_tokens or user_defined)
        and not any("<0" in t for t in tokens)
    ):
        yield SplitByPattern("<(?=0x[0-9A-F]{2}>)", "MergedWithPrevious")


def _write_model(spec: TokenizerSpec) -> Json:
    model, tokens = spec.model, spec.vocabulary.tokens
    if isinstance(model, PieceLookup):
        raise ValueError(
            "A tokenizer.json cannot express Marian's or M2M100's tokenizer, whose pieces and ids "
            "come from different files. Keep the model's directory, or save the layer with Keras."
        )
    if isinstance(model, Unigram):
        return _write_unigram(model, tokens)
    # `tokenizers` assigns ids to added tokens from the model's token count on, unless the model
    # contains them.
    ids = spec.vocabulary.ids
    token_count = model.token_count if len(ids) == len(tokens) else len(tokens)
    common_fields = {
        "unk_token": None if model.unknown_id is None else tokens[model.unknown_id],
        "vocab": {token: token_id for token, token_id in ids.items() if token_id < token_count},
    }
    if isinstance(model, WordPiece):
        return {
            "type": "WordPiece",
            "continuing_subword_prefix": model.suffix_indicator,
            "max_input_chars_per_word": model.max_word_characters,
            **common_fields,
        }
    if isinstance(model, WordLevel):
        if model.fuse_unknown:
            raise_inexpressible("fuse unknown words into one token")
        return {"type": "WordLevel", **common_fields}
    return {
        "type": "BPE",
        "continuing_subword_prefix": model.continuing_subword_prefix or None,
        "end_of_word_suffix": model.end_of_word_suffix or None,
        "fuse_unk": model.fuse_unknown,
        "byte_fallback": model.byte_fallback,
        "ignore_merges": model.ignore_merges or bool(spec.get_user_defined_tokens()),
        **common_fields,
        "merges": [[tokens[left], tokens[right]] for left, right in _list_merges(model, spec)],
    }


def _write_unigram(model: Unigram, tokens: Sequence[str]) -> Json:
    if "" in tokens[model.token_count :]:
        raise_inexpressible(
            f"leave the id {tokens.index('', model.token_count)} unused in a Unigram model"
        )
    # A token that text must not produce scores lower than any other segmentation of it.
    minimum_score = min(0.0, *(score for score in model.scores if score is not None)) - 1
    return {
        "type": "Unigram",
        "unk_id": model.unknown_id,
        "byte_fallback": model.byte_fallback,
        "vocab": [
            [token, minimum_score * len(token) if score is None else score]
            for token, score in zip(tokens, model.scores, strict=False)
        ],
    }


def _list_merges(model: BPE, spec: TokenizerSpec) -> Iterator[tuple[int, int]]:
    if not model.scores:
        return zip(model.merges[::2], model.merges[1::2], strict=True)
    tokens = spec.list_model_tokens()
    trees = compute_merge_trees(model, tokens)
    products = trees.products.tolist()
    if spec.get_user_defined_tokens():
        merged_ids = set(products)
        if unmerged_tokens := [
            t for i, t in enumerate(tokens) if len(t) > 1 and i not in merged_ids
        ]:
            raise_inexpressible(
                f"have both user-defined pieces and {unmerged_tokens[0]!r}, which no merge produces"
            )
    # Among merges with equal scores the leftmost applies first, so a token is completed before the
    # next one starts.
    order = np.lexsort((-np.array([len(tokens[product]) for product in products]), trees.ranks))
    return zip(trees.lefts[order].tolist(), trees.rights[order].tolist(), strict=True)


def _write_post_processors(spec: TokenizerSpec) -> Iterator[Json]:
    tokens, template = spec.vocabulary.tokens, spec.template

    def write_item(item: TemplateItem) -> Json:
        if item.token_id is None:
            return {"Sequence": {"id": "B" if item.text_index else "A", "type_id": item.segment_id}}
        return {"SpecialToken": {"id": tokens[item.token_id], "type_id": item.segment_id}}

    if spec.offset_style.startswith("trimmed"):
        yield write_byte_level(spec.offset_style == "trimmed_after_prefix")
    special_ids = [
        item.token_id for item in template.single + template.pair if item.token_id is not None
    ]
    yield {
        "type": "TemplateProcessing",
        "single": [write_item(item) for item in template.single],
        "pair": [write_item(item) for item in template.pair],
        "special_tokens": {
            tokens[i]: {"id": tokens[i], "ids": [i], "tokens": [tokens[i]]} for i in special_ids
        },
    }


def _select_decoders(spec: TokenizerSpec) -> Sequence[Decoder]:
    # Other libraries expect only the byte-level decoder, although it keeps the prefix space.
    has_default_decoders = spec.byte_level and spec.file_decoders is None
    return spec.decoders[:1] if has_default_decoders else spec.decoders
