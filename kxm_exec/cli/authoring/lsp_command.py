"""`kxm lsp`."""

import gc
from importlib.util import find_spec

import click

from kxm_compile.base.errors import UsageError
from kxm_exec.cli.framework.commands import Command


@click.command(cls=Command)
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # Some clients add it.
def lsp() -> None:
    """Run the language server over standard input and output."""
    if not find_spec("pygls"):
        raise UsageError("lsp_unavailable", "install pygls: pip install 'kxm-toolkit[lsp]'")
    # The protocol's classes live until exit, so collecting them only delays the start and edits.
    gc.disable()
    from kxm_exec.lsp.server import KxmLanguageServer

    server = KxmLanguageServer()
    gc.freeze()
    gc.enable()
    server.start_io()
