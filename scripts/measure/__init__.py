"""What scripts/quality and scripts/benchmark run."""
