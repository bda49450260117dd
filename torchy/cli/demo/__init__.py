"""Ordinary PyTorch scripts for `torchy bench`. None of them knows about Torchy."""
