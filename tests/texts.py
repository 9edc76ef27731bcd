"""Text that is hard to tokenize, and the comparison with a reference tokenizer."""

import random

SENTENCES = [
    "It's 12,345.67 o'clock -- isn't it?  “Yes,” she said…\r\n\tWE'LL SEE",
    "Тарас Шевченко – великий український поет",
    "Straße, Ærø, İstanbul, ΟΔΟΣ, ﬁancée, naïve café",
    "敏捷的棕色狐狸，跳过了懒狗。日本語のテキスト",
    "한국어 문장입니다. ภาษาไทยไม่มีช่องว่าง",
    "اللغة العربية جميلة ١٢٣، עברית",
    "हिन्दी भाषा में लिखा गया वाक्य।",
    "def f(x):\n    return x ** 2  # 😀👍🏽\n\n",
    "",
    " ",
]
PLAIN = [
    *"aAbeEstTdDmlLrvRV''''  \n\n\t!.,/-0123456789_#`\"",
    *[
        "  ",
        "\r\n",
        "'s",
        "'ll",
        "'RE",
        " the",
        "ing",
        " The",
        "\u00a0",
        "\u3000",
        "\u2028",
        "\x85",
    ],
    *"éſİßΟΣ中文한😀²٣कǅʰﬁ…™\u200b\ufeff\ufffd\0▁Å，ꙮ",
]
# For these characters, the Precompiled normalizer of `tokenizers` differs from sentencepiece.
MARKS = [
    *"\u0301\u0323\u0308\u0327\u093c\u093f\u200d\u302e\U0001d165\x01\x0b\x7f\r",
    *["\u1112\u1161\u11ab", "ｶﾞ"],
]


def generate_random_texts(count, parts=(*PLAIN, *MARKS), seed=0):
    """Returns short texts, each from a subset of `parts`, so that parts often repeat or overlap."""
    generator = random.Random(seed)

    def generate_text():
        subset = generator.sample(parts, min(generator.choice([3, 8, 30]), len(parts)))
        return "".join(generator.choices(subset, k=generator.randint(0, 12)))

    return [generate_text() for _ in range(count)]


def assert_like_reference(tokenizer, reference, texts, ties_allowed=0, word_ids=False):
    """Asserts equal ids and offsets. Up to `ties_allowed` rows may differ in token order."""
    all_ids, starts, ends = tokenizer.tokenize_with_offsets(texts, special_tokens_in_strings=True)
    assert tokenizer.tokenize(texts, special_tokens_in_strings=True) == all_ids
    encodings = reference.encode_batch(texts, add_special_tokens=False)
    for text, ids, *offsets, expected in zip(texts, all_ids, starts, ends, encodings, strict=True):
        if ties_allowed and ids != expected.ids and sorted(ids) == sorted(expected.ids):
            ties_allowed -= 1
            continue
        assert ids == expected.ids, text
        assert list(zip(*offsets, strict=True)) == expected.offsets, text
    if word_ids:
        _, actual = tokenizer.tokenize_with_word_ids(texts, special_tokens_in_strings=True)
        assert actual == [encoding.word_ids for encoding in encodings]
