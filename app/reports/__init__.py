"""Report generation for `posedeck export` and `posedeck inspect`."""
