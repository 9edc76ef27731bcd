"""Writes unicode.json and properties.json by running `tokenizers` on every character.

Python, ICU, RE2 and the several crates inside `tokenizers` each use a different Unicode version.
Exact ids require the reference's own data, so the tables record its behavior.

    python tools/make_unicode_tables.py
"""

import json
import unicodedata
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

OPS_DIRECTORY = Path(__file__).parent.parent / "keras_tok" / "ops"
CHARACTERS = [
    chr(code_point) for code_point in range(0x110000) if not 0xD800 <= code_point <= 0xDFFF
]
HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)  # Omitted, since they decompose algorithmically.
BLOCK_SIZE = 4096
# The property names that a regex may use in \p{...}. Any other is unsupported.
PROPERTIES = """
    L Lu Ll Lt Lm Lo LC M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf Po S Sm Sc Sk So Z Zs Zl Zp
    C Cc Cf Co Cn Letter Mark Number Punctuation Symbol Separator
    Alpha Alnum Digit Lower Upper Punct Space Word ASCII Any
    Alphabetic Lowercase Uppercase White_Space Ideographic Emoji Extended_Pictographic
    Common Inherited Latin Greek Cyrillic Armenian Hebrew Arabic Syriac Thaana Nko Devanagari
    Bengali Gurmukhi Gujarati Oriya Tamil Telugu Kannada Malayalam Sinhala Thai Lao Tibetan Myanmar
    Georgian Hangul Ethiopic Cherokee Canadian_Aboriginal Khmer Mongolian Hiragana Katakana Bopomofo
    Han Yi Tifinagh Balinese Javanese Sundanese Ol_Chiki Meetei_Mayek Adlam Coptic Braille
"""
POSIX_CLASSES = (
    "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit"
)


def iterate_blocks():
    return (
        CHARACTERS[start : start + BLOCK_SIZE] for start in range(0, len(CHARACTERS), BLOCK_SIZE)
    )


def convert_to_ranges(characters):
    """Returns the first and last code point of each range, in one flat list."""
    bounds = []
    for code_point in sorted(map(ord, characters)):
        if bounds and bounds[-1] == code_point - 1:
            bounds[-1] = code_point
        else:
            bounds += [code_point, code_point]
    return bounds


def find_replacements(normalizer):
    """Maps each character that `normalizer` changes to its replacement."""
    replacements = {}
    for block in iterate_blocks():
        if normalizer.normalize_str("|".join(block)) != "|".join(block):
            replacements |= {
                c: replacement for c in block if (replacement := normalizer.normalize_str(c)) != c
            }
    return {
        c: replacement for c, replacement in replacements.items() if ord(c) not in HANGUL_SYLLABLES
    }


def find_matching_characters(pattern):
    remove_others = normalizers.Replace(Regex(f"[^{pattern}]+"), "")
    return [c for block in iterate_blocks() for c in remove_others.normalize_str("".join(block))]


def find_isolated_characters(pre_tokenizer):
    """Returns the characters that `pre_tokenizer` isolates as a word between two letters."""
    isolated = []
    for block in iterate_blocks():
        words = pre_tokenizer.pre_tokenize_str("aa" + "aa".join(block) + "aa")
        isolated += [word for word, _ in words if len(word) == 1]
    return isolated


def find_word_characters():
    """Returns the characters that prevent an adjacent `single_word` token from matching."""
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, "?"))
    tokenizer.add_tokens([AddedToken("<>", single_word=True)])
    characters = []
    for block in iterate_blocks():
        encoding = tokenizer.encode("".join(f"{c}<> " for c in block))
        tokens = zip(encoding.ids, encoding.offsets, strict=True)
        matched = {start // 4 for token_id, (start, _) in tokens if token_id == 1}
        characters += [c for index, c in enumerate(block) if index not in matched]
    return characters


def find_combining_classes():
    """Returns the combining class of each mark that the reference reorders.

    `unicodedata` can supply it, since a class never changes once assigned.
    """
    nfd = normalizers.NFD()
    lowest, highest = "\u0334", "\u0345"
    return {
        c: unicodedata.combining(c)
        for c in CHARACTERS
        if unicodedata.combining(c)
        and nfd.normalize_str(c) == c
        and nfd.normalize_str(highest + c + lowest) != highest + c + lowest
    }


def find_compositions(decompositions):
    nfc = normalizers.NFC()
    return {
        "".join(chr(int(part, 16)) for part in unicodedata.decomposition(c).split()): c
        for c, parts in decompositions.items()
        if nfc.normalize_str(parts) == c
    }


def find_bert_replacements(**options):
    disabled = dict.fromkeys(
        ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], False
    )
    return find_replacements(normalizers.BertNormalizer(**disabled | options))


def make_tables():
    nfd, cleaned = find_replacements(normalizers.NFD()), find_bert_replacements(clean_text=True)
    sets = {
        "letter": find_matching_characters(r"\p{L}"),
        "upper": find_matching_characters(r"\p{Lu}\p{Lt}"),
        "lower": find_matching_characters(r"\p{Ll}"),
        "mark": find_matching_characters(r"\p{M}"),
        "number": find_matching_characters(r"\p{N}"),
        "whitespace": find_matching_characters(r"\s"),
        "word": find_word_characters(),
        "digit": find_isolated_characters(pre_tokenizers.Digits(individual_digits=True)),
        "punctuation": find_isolated_characters(pre_tokenizers.BertPreTokenizer()),
        "cjk": find_bert_replacements(handle_chinese_chars=True),
        "control": [c for c, replacement in cleaned.items() if not replacement],
        "nonspacing": [
            c
            for c, replacement in find_bert_replacements(strip_accents=True).items()
            if not replacement
        ],
        "accent": find_replacements(normalizers.StripAccents()),
    }
    return {
        **{name: convert_to_ranges(characters) for name, characters in sets.items()},
        "lowercase": find_replacements(normalizers.Lowercase()),
        "canonical": nfd,
        "compatibility": {
            c: replacement
            for c, replacement in find_replacements(normalizers.NFKD()).items()
            if replacement != nfd.get(c)
        },
        "combining_class": find_combining_classes(),
        "composition": find_compositions(nfd),
    }


def make_properties(only=None):
    """Returns, for each property, the start and the exclusive end of each code point range."""
    patterns = {name.replace("_", "").lower(): rf"\p{{{name}}}" for name in PROPERTIES.split()}
    patterns |= {f"[:{name}:]": f"[[:{name}:]]" for name in POSIX_CLASSES.split()}
    patterns |= {name: name for c in "sdwh" for name in (f"\\{c}", f"[\\{c}]")}
    text = "".join(CHARACTERS)

    def find_range_bounds(pattern):
        # Each range of matching characters becomes a word, whose offsets are its bounds.
        runs = pre_tokenizers.Split(Regex(f"{pattern}+"), "removed", invert=True)
        spans = [span for _, span in runs.pre_tokenize_str(text)]
        return [bound for a, b in spans for bound in (ord(text[a]), ord(text[b - 1]) + 1)]

    return {
        name: find_range_bounds(pattern)
        for name, pattern in patterns.items()
        if not only or name in only
    }


MAKERS = {
    OPS_DIRECTORY / "core/unicode.json": make_tables,
    OPS_DIRECTORY / "regex/properties.json": make_properties,
}

if __name__ == "__main__":
    for path, make in MAKERS.items():
        lines = [
            f"{json.dumps(name)}:{json.dumps(table, separators=(',', ':'))}"
            for name, table in make().items()
        ]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="ascii")
