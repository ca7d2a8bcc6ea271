"""Text from users' files, and users' text on the way out."""

import io
from typing import BinaryIO, TextIO

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_SAMPLE_BYTES = 2**16


def decoded(file: BinaryIO) -> TextIO:
    """The file as text, with every line ending as "\\n" and U+FFFD for a byte that makes no sense.

    Closing the text closes the file.
    """
    import chardet

    found = chardet.detect(file.read(_SAMPLE_BYTES), include_encodings=_ENCODINGS)
    file.seek(0)
    return io.TextIOWrapper(file, found["encoding"] or "utf-8", "replace")


def printable(text: object) -> str:
    """One line, with each control character spelt out as Python would."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
