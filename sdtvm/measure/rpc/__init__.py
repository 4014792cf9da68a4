"""Measuring on other machines, which a TVM RPC tracker lends."""
