"""Isolated processes that compile, check and time what a model wrote."""
