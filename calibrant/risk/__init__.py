"""VaR and ES, backtests, and the point fit against the posterior."""
