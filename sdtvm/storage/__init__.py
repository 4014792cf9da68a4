"""Files that sdtvm keeps or writes: the cache, journals, outputs and temporary folders."""
