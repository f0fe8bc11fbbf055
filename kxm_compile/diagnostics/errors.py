"""The exception for an invalid definition."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kxm_compile.base.errors import KxmError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from kxm_compile.diagnostics.diagnostic import Diagnostic


class LoadError(KxmError):
    """A definition is invalid. `diagnostics` lists the findings; `code` is the first error's."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        errors = [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]
        super().__init__(errors[0].code, "\n".join(map(str, errors)))
        self.diagnostics = tuple(diagnostics)
