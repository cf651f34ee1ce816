"""The consistency test: its statistics, their calibration on mocks, and the diagnosis."""
