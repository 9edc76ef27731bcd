"""The protobuf messages of a SentencePiece .model file. Undeclared fields are preserved.

The generated classes in `sentencepiece` 0.2.3 require protobuf 7.36, but Colab has 6.33. These
classes work with any version.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is (name, number, type) or (name, number, type, default).
_MESSAGES: dict[str, list[tuple[Any, ...]]] = {
    "ModelProto": [
        ("pieces", 1, "Piece"),
        ("trainer_spec", 2, "TrainerSpec"),
        ("normalizer_spec", 3, "NormalizerSpec"),
        ("denormalizer_spec", 5, "NormalizerSpec"),
    ],
    "Piece": [("piece", 1, "string"), ("score", 2, "float"), ("type", 3, "Type")],
    "TrainerSpec": [
        ("model_type", 3, "ModelType"),
        ("treat_whitespace_as_suffix", 24, "bool"),
        ("byte_fallback", 35, "bool"),
        ("unk_id", 40, "int32"),
        ("bos_piece", 46, "string", "<s>"),
        ("eos_piece", 47, "string", "</s>"),
        ("pad_piece", 48, "string", "<pad>"),
    ],
    "NormalizerSpec": [
        ("name", 1, "string"),
        ("precompiled_charsmap", 2, "bytes"),
        ("add_dummy_prefix", 3, "bool", "true"),
        ("remove_extra_whitespaces", 4, "bool", "true"),
        ("escape_whitespaces", 5, "bool", "true"),
    ],
}
# Enum values are numbered from 1, and the first is the default.
_ENUMS = {
    "Piece": ("Type", ("NORMAL", "UNKNOWN", "CONTROL", "USER_DEFINED", "UNUSED", "BYTE")),
    "TrainerSpec": ("ModelType", ("UNIGRAM", "BPE", "WORD", "CHAR")),
}


def _build_file_descriptor() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="sentencepiece_model.proto")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        if message_name in _ENUMS:
            enum_name, names = _ENUMS[message_name]
            values = [{"name": name, "number": number} for number, name in enumerate(names, 1)]
            message.enum_type.add(name=enum_name, value=values)
        for name, number, field_type, *default in fields:
            label = "LABEL_REPEATED" if name == "pieces" else "LABEL_OPTIONAL"
            type_arguments = (
                {"type": f"TYPE_{field_type.upper()}"}
                if field_type.islower()
                else {"type_name": field_type}
            )
            field = message.field.add(name=name, number=number, label=label, **type_arguments)
            if default:
                field.default_value = default[0]
    return file


_pool = descriptor_pool.DescriptorPool()
_pool.Add(_build_file_descriptor())
ModelProto, Piece, TrainerSpec, NormalizerSpec = (
    message_factory.GetMessageClass(_pool.FindMessageTypeByName(name)) for name in _MESSAGES
)
