"""The folder that `torchy run` and `torchy bench` put on PYTHONPATH."""
