"""Object-level perception: measurement, multi-view fusion, tracking, cavities and shape completion."""
