"""The benchmark: its matrices, and the libraries that sdtvm is timed against."""
