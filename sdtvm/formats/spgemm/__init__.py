"""The packing of a sparse product: its rows in bins by accumulator, and the map of its products."""
