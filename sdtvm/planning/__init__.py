"""Choosing a task's plan without measuring, from the models or from what tuning has recorded."""
