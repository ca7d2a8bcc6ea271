"""An environment's state as plain data, to be laid over a new one that was made the same way.

An environment's attributes are taken for its whole state only if it comes from a package that is
known to keep them so. Any other may keep some in a module, a file or a process, and must offer its
state through `state_dict`.

A snapshot is JSON and raw array bytes. Restoring it imports nothing and calls no constructor, and
it can name only classes from modules that the new environment is itself built from.
"""

from trimtab.jobs.snapshot.capture import Snapshot, capture
from trimtab.jobs.snapshot.kinds import UnrestorableError
from trimtab.jobs.snapshot.restore import restore

__all__ = ["Snapshot", "UnrestorableError", "capture", "restore"]
