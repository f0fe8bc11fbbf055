"""The exception with which a service rejects a request."""

from typing import Any

from kxm_compile.base.errors import KxmError


class HttpError(KxmError):
    """An error response. `details` are added to its JSON body, beside `error` and `code`."""

    def __init__(self, status: int, code: str, message: str, /, **details: Any) -> None:
        super().__init__(code, message, **details)
        self.status = status
