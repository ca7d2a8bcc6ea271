"""Why an export is refused."""

from trimtab.errors import TrimtabError


class ExportError(TrimtabError):
    """A policy cannot be exported in the way that was asked. No file was written or changed."""
