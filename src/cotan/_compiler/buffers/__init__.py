"""Where buffers live: which share storage, and their places in memory."""
