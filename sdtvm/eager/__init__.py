"""One product, now: on the caller's arrays, with no Task, Program or Executor."""
