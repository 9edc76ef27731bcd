"""Seeded random regexes and tokenizer.json pipelines, built with `tokenizers`."""

import json
import random

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from tests.models import ENGLISH
from tests.texts import SENTENCES

N, P, D = normalizers, pre_tokenizers, decoders
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
CHARACTER_SETS = [
    *[
        r"\p{L}",
        r"\p{N}",
        r"\p{Lu}",
        r"\p{Ll}",
        r"\p{M}",
        r"\p{P}",
        r"\p{Han}",
        r"\P{L}",
        r"\s",
        r"\S",
        r"\d",
        r"\w",
        r"\W",
        r".",
        r"a",
        r"e",
        r"t",
        r"'",
        r"\n",
    ],
    *[
        r"[a-f]",
        r"[^\s\p{L}]",
        r"[\r\n]",
        r"[\p{L}&&[^\p{Han}]]",
        r"[[:punct:]]",
        r"[一-龥]",
        r"[\p{P}\p{S}]",
    ],
    " ",
]
QUANTIFIERS = ["", "", "", "+", "+", "?", "*", "{1,3}", "{2}", "++", "?+", "+?"]
ASSERTIONS = [
    r"(?!\S)",
    r"(?=\p{L})",
    r"(?<=\s)",
    r"(?<!\d)",
    r"\b",
    r"\B",
    r"$",
    r"^",
    r"\z",
    r"\A",
    r"(?=\d\d)",
    r"(?=[a-z]*e)",
]


def generate_pattern(generator):
    def generate_item():
        uniform = generator.random()
        if uniform < 0.12:
            return generator.choice(ASSERTIONS)
        if uniform < 0.22:
            return generator.choice(["(?i:'s|'ll|e)", "(?:th|in)", r"(\d|\.)"]) + generator.choice(
                QUANTIFIERS[:6]
            )
        return generator.choice(CHARACTER_SETS) + generator.choice(QUANTIFIERS)

    def generate_alternative():
        items = [generate_item() for _ in range(generator.randint(0, 2))]
        # One item must consume a character, since a pattern that can match the empty string is
        # unsupported.
        items.insert(
            generator.randint(0, len(items)),
            generator.choice(CHARACTER_SETS) + generator.choice(["", "+", "{1,2}"]),
        )
        return "".join(items)

    return "|".join(generate_alternative() for _ in range(generator.randint(1, 3)))


def _generate_normalizer(generator):
    flags = [generator.random() < 0.5 for _ in range(4)]
    return generator.choice(
        [
            *(N.NFC(), N.NFD(), N.NFKC(), N.NFKD(), N.Lowercase(), N.StripAccents(), N.Nmt()),
            *(N.Strip(*flags[:2]), N.Prepend("▁"), N.BertNormalizer(*flags), N.Replace(" ", "▁")),
            N.Replace("e", generator.choice(["", "ee"])),
            N.Replace(Regex(generator.choice([r"\s+", r"\p{N}+", r"\bt", " {2,}"])), " "),
        ]
    )


def _generate_pre_tokenizer(generator):
    behavior, even_flag, likely_flag = (
        generator.choice(BEHAVIORS),
        generator.random() < 0.5,
        generator.random() < 0.7,
    )
    scheme = generator.choice(["always", "first", "never"])
    return generator.choice(
        [
            *(P.BertPreTokenizer(), P.Whitespace(), P.WhitespaceSplit(), P.Punctuation(behavior)),
            *(
                P.Digits(even_flag),
                P.CharDelimiterSplit("e"),
                P.Split(" ", behavior, not likely_flag),
            ),
            *[P.ByteLevel(add_prefix_space=even_flag, use_regex=likely_flag)] * 2,
            *[P.Metaspace(generator.choice("▁▁_"), scheme, likely_flag)] * 2,
            P.Split(Regex(generate_pattern(generator)), behavior, not likely_flag),
        ]
    )


def _generate_decoder(generator):
    fallback = [D.Replace("▁", " "), D.ByteFallback(), D.Fuse(), D.Strip(" ", 1, 0)]
    return generator.choice(
        [
            *(None, D.WordPiece(cleanup=False), D.Metaspace(), D.BPEDecoder(), D.Fuse()),
            *(D.CTC("<l>", "e", cleanup=False), D.Sequence(fallback), D.Strip("t", 1, 0)),
            D.Sequence([D.Fuse(), D.Replace(Regex("e+"), "_")]),
        ]
    )


def _generate_model_and_trainer(generator):
    options = {"vocab_size": 330, "special_tokens": ["<unk>"], "show_progress": False}
    match generator.choice(["BPE", "BPE", "affixed", "WordPiece", "Unigram", "WordLevel"]):
        case "WordPiece":
            return models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**options)
        case "Unigram":
            return models.Unigram(), trainers.UnigramTrainer(unk_token="<unk>", **options)
        case "WordLevel":
            return models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer(**options)
        case "affixed":
            affixes = [("continuing_subword_prefix", "##"), ("end_of_word_suffix", "</w>")]
            affixes = dict(generator.sample(affixes, generator.randint(1, 2)))
            return models.BPE(unk_token="<unk>"), trainers.BpeTrainer(**options, **affixes)
    flags = {"fuse_unk": generator.random() < 0.5, "ignore_merges": generator.random() < 0.3}
    unknown = generator.choice([{"unk_token": "<unk>"}, {}])
    return models.BPE(**unknown, **flags), trainers.BpeTrainer(**options)


def generate_pipeline(seed):
    generator = random.Random(seed)
    model, trainer = _generate_model_and_trainer(generator)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = N.Sequence(
        [_generate_normalizer(generator) for _ in range(generator.randint(0, 2))]
    )
    tokenizer.pre_tokenizer = P.Sequence(
        [_generate_pre_tokenizer(generator) for _ in range(generator.randint(1, 3))]
    )
    tokenizer.train_from_iterator([text[:120] for text in ENGLISH[:30] + SENTENCES[:4]], trainer)
    tokenizer.decoder = _generate_decoder(generator)
    for content in ("<l>", "<r>", "word"):
        names = ("lstrip", "rstrip", "single_word", "normalized", "special")
        tokenizer.add_tokens(
            [AddedToken(content, **{name: generator.random() < 0.3 for name in names})]
        )
    left, right = ((token, tokenizer.token_to_id(token)) for token in ("<l>", "<r>"))
    tokenizer.post_processor = generator.choice(
        [
            None,
            processors.BertProcessing(right, left),
            processors.RobertaProcessing(right, left, trim_offsets=False),
            processors.TemplateProcessing("$A <r>", "<l> $B:1 <r> $A:2", [left, right]),
        ]
    )
    return Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str())))
