"""One module for each subcommand, which it names `command`."""
