"""Compiling, checking and timing candidates, in this process or in others."""
