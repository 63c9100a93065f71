"""Where work runs: threads, devices, executors and checkpoints."""
