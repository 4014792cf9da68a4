"""What code is compiled for, and what this machine has to compile and run it."""
