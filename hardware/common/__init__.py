"""Parts that several drivers of real devices share."""
