"""Hand-eye and table calibration: measurement, storage and drift detection."""
