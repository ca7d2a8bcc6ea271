"""Text from users' files, and users' text on the way out."""


def printable(text: object) -> str:
    """One line, with each control character spelt out as Python would."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
