"""The context of a request and of the process: its caches, timings, threads and owner."""
