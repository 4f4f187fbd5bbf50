"""The `tonari` command: arguments and printing only."""
