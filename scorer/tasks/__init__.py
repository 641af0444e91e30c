"""The task file format: a way of asking, kept as data, that jobs and the service share."""
