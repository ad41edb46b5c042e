"""One module per subcommand, named after it. Each defines `command`, and is imported on use."""
