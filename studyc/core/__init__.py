"""What every other package shares: steps, plans, sites, featurizers and the registry."""
