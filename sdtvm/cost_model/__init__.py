"""Predicting which strategies and plans are fast: the two models, their training and their weights."""
