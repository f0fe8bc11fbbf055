"""Ignore comments and `.kxm/lint.yaml`."""
