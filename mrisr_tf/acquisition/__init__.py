"""How a scan was acquired: `Acquisition`, its forward model and its estimators."""
