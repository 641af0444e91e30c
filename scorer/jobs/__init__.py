"""Jobs: from a file of rows to scores, metrics and a report."""
