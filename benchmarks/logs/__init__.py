"""Offline learning: policy quality, calibration of the report, the confounding check, and speed."""
