"""What the lab's tests and benchmarks share."""
