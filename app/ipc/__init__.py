"""Inter-process communication with the core: the GUI's message channel and the stop socket."""
