"""The thread pool that runs parallel loops."""
