"""Inline vector math for float32 and float64 values. docs/accuracy.md has the error bounds."""
