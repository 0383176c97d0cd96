"""Episode replay: the playback model, the replay window and its panels."""
