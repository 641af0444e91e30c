"""What labelled rows show about a task: metrics, a report and a comparison."""
