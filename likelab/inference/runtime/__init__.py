"""Running kernels: batches, threads, executors, progress and warnings."""
