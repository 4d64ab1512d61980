"""What every stage shares: errors, files, the console, settings, devices and the feature store."""
