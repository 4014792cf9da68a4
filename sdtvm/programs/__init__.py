"""Packed matrices, and each operator's Program over one: its signature and launches."""
