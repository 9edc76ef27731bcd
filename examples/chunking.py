"""Splits documents into chunks that fit an embedding model, and prints a line of JSON for each.

python examples/chunking.py docs/*.md --max-tokens 128 --overlap 16
"""

import argparse
import json
from pathlib import Path

import tqdm

import keras_tok


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, help="UTF-8 text, one document per file")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--max-tokens", type=int, default=256, help="special tokens included")
    parser.add_argument("--overlap", type=int, default=0)
    options = parser.parse_args(arguments)

    tokenizer = keras_tok.from_pretrained(options.model)
    special_token_count = len(keras_tok.TextPreprocessor(tokenizer, None)("")["token_ids"])
    for path in tqdm.tqdm(options.files, delay=1, disable=None):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except (OSError, ValueError) as error:
            parser.error(f"Cannot read {path}: {error}")
        chunks = tokenizer.chunk(text, options.max_tokens - special_token_count, options.overlap)
        for chunk, start, end in zip(chunks["text"], chunks["start"], chunks["end"], strict=True):
            line = {"file": str(path), "start": start, "end": end, "text": chunk}
            print(json.dumps(line, ensure_ascii=False))


if __name__ == "__main__":
    main()
