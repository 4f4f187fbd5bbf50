"""The subcommands, each of which only reads arguments and prints."""
