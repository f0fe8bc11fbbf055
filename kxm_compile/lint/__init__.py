"""The linter: validation, plus rules for definitions that load but may not work as intended."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kxm_compile.lint.linter import lint as lint


def __getattr__(name: str) -> Any:
    # Imported lazily, so that importing one rule does not import the pipeline.
    if name != "lint":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kxm_compile.lint.linter import lint

    return lint
