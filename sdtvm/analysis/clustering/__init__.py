"""Numbering rows and columns so that those which share entries lie together, where the pattern is.

    sketches     a row's columns as a few hashes, in one pass over the entries
    incidence    a few rows of each column, in another
    communities  signatures that come to agree within a community, by votes along those samples
    twins        rows with the same columns
    merging      groups of rows that join their likest, level by level, into a forest
    placing      each column beside its rows
    tiles        how many tiles an order fills, by which it is kept or dropped
    ordering     all of those in turn

Steps share only integer sums and maxima, so every device finds the same order.
"""
