"""Text from users' files, and users' text on the way out."""

import io
import math
import re
from typing import BinaryIO, TextIO

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_SAMPLE_BYTES = 2**16


def decoded(file: BinaryIO) -> TextIO:
    """The file as text, with every line ending as "\\n" and U+FFFD for a byte that makes no sense.

    Closing the text closes the file.
    """
    from charset_normalizer import from_bytes

    sample = file.read(_SAMPLE_BYTES)
    if file.read(1):  # An even offset beside a line break splits no character.
        sample = sample[: (sample.rfind(b"\n") + 1) // 2 * 2]
    file.seek(0)
    # The library's own ranking is for prose, and takes a header such as "ΔT" for a wrong decoding.
    readings = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf)
    best = max(readings, key=lambda reading: _ascii_share(str(reading)), default=None)
    encoding = best.encoding if best and best.encoding not in ("ascii", "utf_8") else "utf_8_sig"
    return io.TextIOWrapper(file, encoding, "replace")


def _ascii_share(text: str) -> float:
    return sum(map(len, re.findall("[ -~]+", text))) / (len(text) + 1)


def printable(text: object) -> str:
    """One line, with each control character spelt out as Python would."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
