"""Error messages for attributes that other libraries' tokenizers have."""

_REPLACEMENTS = {
    "encode": "`tokenizer(text)`",
    "encode_batch": "`tokenizer(texts)`",
    **dict.fromkeys(["decode", "batch_decode", "decode_batch"], "`detokenize(ids)`"),
    **dict.fromkeys(["vocab_size", "get_vocab_size", "n_vocab"], "`vocabulary_size()`"),
    **dict.fromkeys(["vocab", "get_vocab"], "`get_vocabulary()`"),
    "convert_tokens_to_ids": "`token_to_id(token)`",
    "convert_ids_to_tokens": "`id_to_token(token_id)`",
    **dict.fromkeys(["add_tokens", "add_special_tokens"], "`with_added_tokens(tokens)`"),
    "apply_chat_template": "`keras_tok.ChatPreprocessor(tokenizer)`",
    "all_special_ids": "`special_token_ids`",
    "bos_token": "`start_token`",
    "eos_token": "`end_token`",
    "bos_token_id": "`start_token_id`",
    "eos_token_id": "`end_token_id`",
}
# Other libraries let users assign these. Here an assignment would have no effect.
_CONSTRUCTOR_ARGUMENTS = frozenset(
    [f"{name}_token" for name in ("start", "end", "pad", "mask", "bos", "eos", "oov", "unk")]
    + ["add_prefix_space", "lowercase", "strip_accents", "split", "split_on_cjk", "split_pattern"]
    + ["padding_side", "truncation_side", "model_max_length", "add_bos_token", "add_eos_token"]
    + ["sampling_alpha"]
)


def build_missing_attribute_error(tokenizer: object, name: str) -> AttributeError:
    advice = f" Use {_REPLACEMENTS[name]}." if name in _REPLACEMENTS else ""
    return AttributeError(f"{type(tokenizer).__name__} has no attribute {name!r}.{advice}")


def check_assignable(tokenizer: object, name: str) -> None:
    """A user's subclass may keep attributes of any name."""
    if name in _CONSTRUCTOR_ARGUMENTS and type(tokenizer).__module__.startswith("keras_tok."):
        raise AttributeError(
            f"A tokenizer's `{name}` cannot be assigned. Pass tokens and rules when you create "
            "the tokenizer, and padding and truncation when you create a preprocessor."
        )
