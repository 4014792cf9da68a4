"""Timing a kernel beside other libraries. The modules for cuSPARSE import torch."""
