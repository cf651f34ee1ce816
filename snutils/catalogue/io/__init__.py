"""Reading and writing catalogues and probes. No other module knows their file formats."""
