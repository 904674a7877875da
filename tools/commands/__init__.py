"""The subcommands of `rabbet`. Each module has `add_arguments(parser)` and `main(arguments)`."""
