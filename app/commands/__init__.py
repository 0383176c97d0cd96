"""The `posedeck` subcommands. Module `NAME` defines the click command `NAME_command`."""
