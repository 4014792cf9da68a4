"""Calling a fused function: its operands, its binary, and the host's part in its loops."""
