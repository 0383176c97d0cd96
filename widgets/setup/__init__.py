"""Widgets for setting up a cell: the doctor dialog and the calibration panel."""
