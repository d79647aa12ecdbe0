"""Risk reports for a whole book of assets, spread over Dask, with one summary table."""
