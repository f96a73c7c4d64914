"""The confidence level of every interval that is reported."""

Z_95 = 1.959964
"""The 0.975 quantile of the standard normal distribution: a 95% interval is ± Z_95 standard errors."""
