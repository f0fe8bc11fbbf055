"""The language server of `kxm lsp`."""
