"""Paragraphs that resemble English to a tokenizer, generated from a fixed seed."""

import functools
import itertools
import random

_FUNCTION_WORDS = """the of a is to and in that for it as with be by or an are not this on if at
    from can which when all will its has each may no but one was they there other than then"""
_STEMS = """value name object statement class function block list method type string number call
    expression exception module argument sequence attribute result return assign define item key
    order target clause pattern match line point frame import format place form start end process
    work part set turn open close read print test count mark note record report present develop
    consider follow contain represent implement support interpret construct connect collect select
    convert extend limit permit expect accept depend differ appear happen remain explain obtain
    question answer water paper market garden window morning evening river mountain village kitchen
    travel walk jump cook boil pour brew quick quiet bright cold hot warm large small high low
    nation govern public person friend family child school teach learn language word letter book
    music picture colour sound light power system program machine engine signal vector matrix zone
    tea cat milk coffee kettle table journey quiz box fix judge zero"""
_PREFIXES = ["", "re", "un", "pre", "sub", "over", "inter"]
_SUFFIXES = ["", "s", "ed", "ing", "er", "ly", "able", "ation", "ment", "ness"]
_WORD_FORMATS = ["{}", "{},", '"{}"', "({})", "{}'s", "{}:", "{}-like", "{}()", "*{}*", "{};"]


@functools.cache
def _compute_cumulative_weights(item_count, exponent):
    return list(itertools.accumulate((rank + 1) ** -exponent for rank in range(item_count)))


def _generate_paragraphs(count):
    generator = random.Random(0)
    function_words, stems = _FUNCTION_WORDS.split(), _STEMS.split()

    def sample_zipf(items, exponent):
        weights = _compute_cumulative_weights(len(items), exponent)
        return generator.choices(items, cum_weights=weights)[0]

    def generate_word():
        uniform = generator.random()
        if uniform < 0.45:
            return sample_zipf(function_words, 0.9)
        if uniform < 0.47:
            return str(generator.randrange(10 ** generator.randint(1, 4)))
        word = sample_zipf(_PREFIXES, 3) + sample_zipf(stems, 0.6) + sample_zipf(_SUFFIXES, 1.5)
        return sample_zipf(_WORD_FORMATS, 2.5).format(word.title() if uniform > 0.96 else word)

    def generate_sentence():
        text = " ".join(generate_word() for _ in range(generator.randint(9, 22))).rstrip(",:;")
        return text[0].upper() + text[1:] + sample_zipf(".?!", 4)

    return [
        " ".join(generate_sentence() for _ in range(generator.randint(1, 4))) for _ in range(count)
    ]


ENGLISH = _generate_paragraphs(1200)
