"""The special tokens and segment ids around the texts of a model's input."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from keras_tok.spec.vocabulary import Vocabulary


class TemplateItem(NamedTuple):
    """One item of a template: the token `token_id` if set, otherwise text `text_index` (0 or 1)."""

    segment_id: int
    token_id: int | None = None
    text_index: int | None = None


def parse_template(
    template: str, get_token_id: Callable[[str], int | None]
) -> tuple[TemplateItem, ...]:
    """Parses a template such as "start A end B:1 end:1". Names without an id are omitted."""
    items = []
    for name, _, segment in (item.partition(":") for item in template.split()):
        if name in ("A", "B"):
            items.append(TemplateItem(int(segment or 0), text_index="AB".index(name)))
        elif (token_id := get_token_id(name)) is not None:
            items.append(TemplateItem(int(segment or 0), token_id))
    return tuple(items)


@dataclasses.dataclass(frozen=True)
class SequenceTemplate:
    """The templates for a single text and for a pair of texts."""

    single: tuple[TemplateItem, ...]
    pair: tuple[TemplateItem, ...]
    target: tuple[TemplateItem, ...] = ()  # For target text, if it differs from `single`.

    @classmethod
    def parse(cls, single: str, pair: str, vocabulary: Vocabulary) -> "SequenceTemplate":
        """Parses templates whose names are special token types."""
        return cls(
            parse_template(single, vocabulary.get_special_token_id),
            parse_template(pair, vocabulary.get_special_token_id),
        )

    def with_special_tokens(self, old: Vocabulary, new: Vocabulary) -> "SequenceTemplate":
        """Returns a copy with the start and end tokens of `old` replaced by those of `new`."""
        id_changes = {
            token_type: (old.get_special_token_id(token_type), new.get_special_token_id(token_type))
            for token_type in ("start", "end")
        }

        def replace_ids(items: tuple[TemplateItem, ...]) -> tuple[TemplateItem, ...]:
            first_text_index = next(
                (i for i, item in enumerate(items) if item.text_index is not None), 0
            )
            # One token may be both start and end. It is then the start token only before the text.
            leading_ids = dict([id_changes["end"], id_changes["start"]])
            trailing_ids = dict([id_changes["start"], id_changes["end"]])
            return tuple(
                item._replace(token_id=ids.get(item.token_id, item.token_id))
                if item.text_index is None
                else item
                for i, item in enumerate(items)
                for ids in [leading_ids if i < first_text_index else trailing_ids]
            )

        return SequenceTemplate(
            replace_ids(self.single), replace_ids(self.pair), replace_ids(self.target)
        )


BERT_TEMPLATE = ("start A end", "start A end B:1 end:1")
ROBERTA_TEMPLATE = ("start A end", "start A end end B end")
EMPTY_TEMPLATE = ("A", "A B:1")
