"""Reads a tokenizer.json as a spec. Raises for a component that cannot be reproduced exactly."""

import dataclasses
import reprlib
from collections.abc import Callable, Iterable

from keras_tok.formats.checks import check_ids
from keras_tok.formats.huggingface.tokenizer_json.components import (
    Json,
    Stages,
    list_components,
    raise_unsupported_component,
    read_decoder,
    read_normalizer,
    read_pre_tokenizer,
)
from keras_tok.formats.huggingface.tokenizer_json.fields import check_fields
from keras_tok.formats.huggingface.tokenizer_json.simplify import simplify_spec
from keras_tok.formats.vocabulary_files import convert_merges_to_ids
from keras_tok.spec import (
    BERT_TEMPLATE,
    BPE,
    EMPTY_TEMPLATE,
    ROBERTA_TEMPLATE,
    AddedToken,
    Model,
    SequenceTemplate,
    TemplateItem,
    TokenizerSpec,
    Unigram,
    Vocabulary,
    WordLevel,
    WordPiece,
    byte_alphabet,
)
from keras_tok.spec.decoders import Fuse

ADDED_TOKEN_FLAGS = ("special", "lstrip", "rstrip", "single_word", "normalized")


def read_tokenizer_json(tokenizer_json: Json) -> TokenizerSpec:
    check_is_tokenizer_json(tokenizer_json)
    decoders = _read_components(
        tokenizer_json, "decoder", "decoders", lambda step: [read_decoder(step)]
    )
    stages = Stages(
        _read_components(tokenizer_json, "normalizer", "normalizers", read_normalizer),
        _read_components(tokenizer_json, "pre_tokenizer", "pretokenizers", read_pre_tokenizer),
        # Unlike no decoder at all, an empty sequence inserts no spaces.
        decoders or ([Fuse()] if tokenizer_json.get("decoder") else []),
    )
    added_tokens = check_fields(tokenizer_json).get("added_tokens", [])
    return assemble_spec(
        tokenizer_json["model"], added_tokens, stages, tokenizer_json.get("post_processor")
    )


def assemble_spec(
    model_json: Json, added_tokens: Iterable[Json], stages: Stages, post_processor: Json | None
) -> TokenizerSpec:
    """Combines `stages` with the other entries of a tokenizer.json."""
    vocabulary, model = _read_model(check_fields(model_json))
    has_gaps = len(model_json["vocab"]) < model.token_count
    spec = TokenizerSpec(
        _add_tokens(vocabulary, added_tokens, has_gaps),
        model,
        normalizers=tuple(stages.normalizers),
        pre_tokenizers=tuple(stages.pre_tokenizers),
        file_decoders=tuple(stages.decoders),
    )
    return _apply_post_processors(
        simplify_spec(spec), list_components(post_processor, "processors")
    )


def check_is_tokenizer_json(tokenizer_json: Json) -> None:
    if tokenizer_json.get("class_name") == "Tokenizer" and "word_index" in tokenizer_json.get(
        "config", ()
    ):
        raise ValueError(
            "It is from the old `keras.preprocessing.text.Tokenizer`, which splits into whole "
            "words. Pass its `word_index` to `keras.layers.TextVectorization`."
        )
    if "class_name" in tokenizer_json and "config" in tokenizer_json:
        raise ValueError(
            "It is a Keras config, not a Hugging Face tokenizer.json. For a keras-hub preset, pass "
            "the preset directory, with its assets/tokenizer."
        )
    if not isinstance(tokenizer_json.get("model"), dict):
        raise ValueError(
            "Expected a tokenizer.json with a 'model', but its keys are "
            f"{reprlib.repr([*tokenizer_json])}. Pass a vocab.json with its merges to "
            "`keras_tok.BytePairTokenizer`."
        )


def _read_components[Value](
    tokenizer_json: Json,
    name: str,
    list_name: str,
    read_component: Callable[[Json], Iterable[Value]],
) -> tuple[Value, ...]:
    return tuple(
        value
        for step in list_components(tokenizer_json.get(name), list_name)
        for value in read_component(step)
    )


def _read_model(model: Json) -> tuple[Vocabulary, Model]:
    # Older files have no "type" field.
    types_by_field = {"merges": "BPE", "unk_id": "Unigram", "max_input_chars_per_word": "WordPiece"}
    model_type = model.get("type") or next(
        (types_by_field[f] for f in types_by_field if f in model), "WordLevel"
    )
    component = {"type": model_type}
    if model_type not in (*types_by_field.values(), "WordLevel"):
        raise_unsupported_component("model", component)

    if model_type == "Unigram":
        tokens, scores = zip(*model["vocab"], strict=True)
        if None in scores:
            raise ValueError(f"The token {tokens[scores.index(None)]!r} has no score.")
        if model["unk_id"] is None:
            raise_unsupported_component("model", component, "without an unknown token")
        unigram = Unigram(scores, model["unk_id"], model.get("byte_fallback", False))
        return Vocabulary(tokens).with_special_tokens_map(
            {"unknown": tokens[unigram.unknown_id]}
        ), unigram

    vocabulary, unknown = Vocabulary.from_ids(model["vocab"]), model.get("unk_token")
    token_count, ids = len(vocabulary.tokens), vocabulary.ids
    if unknown in ids:
        vocabulary = vocabulary.with_special_tokens_map({"unknown": unknown})
    elif model_type != "BPE" or (unknown and not ids.keys() >= set(byte_alphabet.ALPHABET)):
        raise ValueError(f"The model's unknown token {unknown!r} is not in its vocabulary.")
    if model_type == "WordLevel":
        return vocabulary, WordLevel(token_count, ids[model["unk_token"]])
    if model_type == "WordPiece":
        prefix, limit = model["continuing_subword_prefix"], model["max_input_chars_per_word"]
        return vocabulary, WordPiece(token_count, ids[model["unk_token"]], prefix, limit)

    prefix, suffix = (
        model.get(f) or "" for f in ("continuing_subword_prefix", "end_of_word_suffix")
    )
    for option in ("ignore_merges", "byte_fallback"):
        if model.get(option) and (prefix or suffix):
            raise_unsupported_component(
                "model", component, f"with {option} and a prefix or a suffix"
            )
    return vocabulary, BPE(
        token_count,
        merges=convert_merges_to_ids(model["merges"], ids, prefix),
        byte_level=False,
        ignore_merges=model.get("ignore_merges") or False,
        unknown_id=ids.get(unknown or ""),
        fuse_unknown=model.get("fuse_unk") or False,
        # Without byte tokens the option has no effect.
        byte_fallback=bool(model.get("byte_fallback")) and "<0x80>" in ids,
        continuing_subword_prefix=prefix,
        end_of_word_suffix=suffix,
        sampling_alpha=model.get("dropout") or None,
    )


def _add_tokens(vocabulary: Vocabulary, entries: Iterable[Json], has_gaps: bool) -> Vocabulary:
    """Adds tokens as `tokenizers` does: a new token gets the next id, regardless of its "id"."""
    tokens: dict[str, AddedToken] = {}
    for entry in map(check_fields, entries):
        content, flags = entry["content"], {flag: entry[flag] for flag in ADDED_TOKEN_FLAGS}
        # The last entry's flags apply, but a special token stays special.
        if content in tokens:
            flags["special"] |= tokens[content].special
        if content:
            tokens[content] = AddedToken(content, pretrained=True, **flags)
    new_contents = [content for content in tokens if content not in vocabulary.ids]
    if new_contents and has_gaps:
        raise ValueError(
            "The model's ids have a gap, so `tokenizers` would give the added token "
            f"{new_contents[0]!r} an id that is in use. Fill the gap, or add the token to the "
            "model's vocabulary."
        )
    return vocabulary.with_added(tokens.values())


def _apply_post_processors(spec: TokenizerSpec, steps: list[Json]) -> TokenizerSpec:
    trimming_steps = [s for s in steps if s["type"] in ("ByteLevel", "RobertaProcessing")]
    trimming_steps = [step for step in trimming_steps if step.get("trim_offsets", True)]
    template_steps = [step for step in steps if step["type"] != "ByteLevel"]
    for group in (trimming_steps, template_steps):
        if len(group) > 1:
            raise_unsupported_component(
                "post-processor", group[1], "after another that has the same function"
            )
    vocabulary, offset_style = spec.vocabulary, spec.offset_style
    if trimming_steps:
        offset_style = (
            "trimmed_after_prefix" if trimming_steps[0].get("add_prefix_space", True) else "trimmed"
        )
    match template_steps:
        case []:
            template = SequenceTemplate.parse(*EMPTY_TEMPLATE, vocabulary)
        case [{"type": "TemplateProcessing"} as step]:
            template = SequenceTemplate(
                *(_read_template_items(step[k], step["special_tokens"]) for k in ("single", "pair"))
            )
        case [
            {
                "type": "BertProcessing" | "RobertaProcessing" as processor_type,
                "cls": [_, cls],
                "sep": [_, sep],
            }
        ]:
            check_ids("template id", [cls, sep], len(vocabulary.tokens))
            start, end = vocabulary.tokens[cls], vocabulary.tokens[sep]
            vocabulary = vocabulary.with_special_tokens_map(
                {"start": start, "cls": start, "end": end, "sep": end}
            )
            templates = BERT_TEMPLATE if processor_type == "BertProcessing" else ROBERTA_TEMPLATE
            template = SequenceTemplate.parse(*templates, vocabulary)
        case _:
            raise_unsupported_component("post-processor", template_steps[0])
    return dataclasses.replace(
        spec, vocabulary=vocabulary, offset_style=offset_style, file_template=template
    )


def _read_template_items(template: list[Json], special_tokens: Json) -> tuple[TemplateItem, ...]:
    items = []
    for item in template:
        if text := item.get("Sequence"):
            items.append(TemplateItem(text["type_id"], text_index=("A", "B").index(text["id"])))
        else:
            token = item["SpecialToken"]
            items += [
                TemplateItem(token["type_id"], i)
                for i in check_fields(special_tokens[token["id"]])["ids"]
            ]
    return tuple(items)
