"""The search for a task's fastest plan."""
