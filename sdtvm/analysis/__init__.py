"""Analysing a matrix where it lies, on the GPU or on the host."""
