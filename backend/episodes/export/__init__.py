"""Export of recorded episodes as video, text, pose edit records and model requests."""
