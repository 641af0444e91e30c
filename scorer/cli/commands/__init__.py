"""One module for each subcommand, named after it. Each defines `command`."""
