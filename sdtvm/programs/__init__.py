"""From a packed matrix to its Program: each operator's signature and launches. No compiler is needed."""
