"""Metadata from a model's directory that does not affect the token ids of a text."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Settings:
    # The entries of tokenizer_config.json that no stage represents. Saving preserves them.
    config: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    chat_templates: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Keyed by name.
    has_segments: bool = True  # False if config.json declares no segment embeddings.
    decoder_start_id: int | None = None
    position_limit: int | None = None  # From config.json or sentence_bert_config.json.
    stop_token_ids: Sequence[int] = ()  # `eos_token_id` of generation_config.json.

    @property
    def max_sequence_length(self) -> int | None:
        """The model's maximum token count, or None if its files specify none."""
        limits = (
            self.position_limit,
            self.config.get("model_max_length", self.config.get("max_len")),
        )
        numeric_limits = (limit for limit in limits if isinstance(limit, int | float))
        return min((int(limit) for limit in numeric_limits if 1 <= limit < 2**31), default=None)

    @property
    def padding_side(self) -> str:
        return self.config.get("padding_side", "right")

    @property
    def truncation_side(self) -> str:
        return self.config.get("truncation_side", "right")
