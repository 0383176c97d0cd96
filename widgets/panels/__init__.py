"""Console panels: cameras, candidates, pose card, nudge, timeline, plots and top bar."""
