"""Compile, check, draw and simulate KXM workflows.

Each name is imported on first use, so a command loads only the libraries that it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kxm_compile.base.version import VERSION

if TYPE_CHECKING:
    from kxm_compile.base.errors import KxmError as KxmError
    from kxm_compile.base.errors import UsageError as UsageError
    from kxm_compile.diagnostics.diagnostic import Diagnostic as Diagnostic
    from kxm_compile.diagnostics.diagnostic import Report as Report
    from kxm_compile.diagnostics.errors import LoadError as LoadError
    from kxm_compile.diff.comparison import compare as compare
    from kxm_compile.diff.results import Change as Change
    from kxm_compile.diff.results import Comparison as Comparison
    from kxm_compile.drawing import render as render
    from kxm_compile.forecast import compute_forecast as compute_forecast
    from kxm_compile.forecast import load_rates as load_rates
    from kxm_compile.machine.simulation import simulate as simulate
    from kxm_compile.model.graph import Graph as Graph
    from kxm_compile.model.workflow import Workflow as Workflow
    from kxm_compile.pipeline.loading import load as load
    from kxm_compile.pipeline.validation import validate as validate

__version__ = VERSION

_MODULES = {
    "Change": "diff.results",
    "Comparison": "diff.results",
    "Diagnostic": "diagnostics.diagnostic",
    "Graph": "model.graph",
    "KxmError": "base.errors",
    "LoadError": "diagnostics.errors",
    "Report": "diagnostics.diagnostic",
    "UsageError": "base.errors",
    "Workflow": "model.workflow",
    "compare": "diff.comparison",
    "compute_forecast": "forecast",
    "load": "pipeline.loading",
    "load_rates": "forecast",
    "render": "drawing",
    "simulate": "machine.simulation",
    "validate": "pipeline.validation",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
