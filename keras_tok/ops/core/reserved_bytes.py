"""The bytes that never occur in valid UTF-8, and their internal meanings.

Invalid UTF-8 is replaced before any other step, so user input cannot produce these bytes.
"""

NUL_PLACEHOLDER = b"\xc0"  # The tries of the WordPiece and Unigram kernels cannot hold a NUL.
DC1_PLACEHOLDER = b"\xc1"  # The WordPiece kernel reserves the control character U+0011.

# The first byte of a marker. The last two split the text into independently processed parts.
USER_TOKEN, PRETRAINED_TOKEN, ROW_BREAK = 0xF5, 0xF6, 0xF7

SCORE_RESET = b"\xfc"  # Ends a fragment in a whole text, for the Unigram kernel.
UNMATCHABLE = b"\xfd"  # Encodes a vocabulary entry that no text may match.
PLACEHOLDER = b"\xfe"  # Marks a position temporarily, within one step.
SEPARATOR = b"\xff"  # Separates joined words, or delimits a match.
