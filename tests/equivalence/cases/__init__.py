"""Programs whose every observation must be the same under Torchy as under eager PyTorch."""
