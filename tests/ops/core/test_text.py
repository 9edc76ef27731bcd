import pytest
import tensorflow as tf

from keras_tok.ops.core.text import MARKER_SIZE, Text, replace_invalid_utf8


@pytest.mark.parametrize(
    "invalid_bytes",
    [b"\x80", b"\xc0\xaf", b"\xe0\x80\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe8\x8c"],
)
def test_invalid_utf8_is_replaced_at_any_position(invalid_bytes):
    for row in (invalid_bytes, b"a" + invalid_bytes, invalid_bytes + b"\n", b"\n" + invalid_bytes):
        actual = replace_invalid_utf8(tf.constant([row]))[0].numpy().decode()
        assert actual == row.decode(errors="replace")


def test_edit_updates_alignments():
    text = Text.join(tf.constant(["aéb"])).with_alignments()
    edited = text.edit(*text.find("é"), b"xyz")
    assert edited.split_rows().numpy().tolist() == [b"axyzb"]
    assert edited.alignments[MARKER_SIZE:-MARKER_SIZE].numpy().tolist() == [1, 2, 2, 2, 3]
