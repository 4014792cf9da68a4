"""The file of an export: a Program, serialised. Nothing here needs a compiler."""
