"""Generated and awkward matrices, for training, checks and benchmarks."""
