"""Which tokens count as attended to."""
