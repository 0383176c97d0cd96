"""Analysis of recorded episodes: decisions, failure diagnosis, comparison and summaries."""
