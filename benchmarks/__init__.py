"""The benchmark: its matrices, and the libraries that sdtvm is timed against."""

from sdtvm.cli.torch_import import let_torch_in

let_torch_in()  # sdtvm's worker processes keep it out, and those that run a benchmark need it for cuSPARSE
