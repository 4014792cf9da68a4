"""From a plan to its machine code."""
