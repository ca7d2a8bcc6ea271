"""What an agent or a policy becomes when it is unpickled where its engine cannot run."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

from trimtab.learning.model import ForkedError


class _Unusable:
    def __getattr__(self, name: str) -> NoReturn:
        raise ForkedError(vars(self)["reason"])


def unless_forked(restore: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """For `__setstate__`: put the refusal off until the first use.

    A `multiprocessing.Pool` waits for ever if one of its workers fails to unpickle a task.
    """

    @wraps(restore)
    def guarded(self: Any, state: Any) -> None:
        try:
            restore(self, state)
        except ForkedError as error:
            self.__class__, self.__dict__ = _Unusable, {"reason": str(error)}

    return guarded
