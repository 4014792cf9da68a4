"""The child processes that compile and measure, so that a crash costs only its candidate."""
