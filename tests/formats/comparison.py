"""Computes the values that the tests of file formats compare."""


def encode_with_reference(reference, texts):
    """Returns the ids of each text from a `tokenizers` tokenizer, without special tokens."""
    return [encoding.ids for encoding in reference.encode_batch(texts, add_special_tokens=False)]


def apply_template(items, rows):
    """Returns the token ids and segment ids of the template `items`, for the texts' ids `rows`."""
    token_ids, segment_ids = [], []
    for item in items:
        ids = [item.token_id] if item.text_index is None else rows[item.text_index]
        token_ids += ids
        segment_ids += [item.segment_id] * len(ids)
    return token_ids, segment_ids
