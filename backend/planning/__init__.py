"""Motion planning and time parameterization. No module in this package commands a device."""
