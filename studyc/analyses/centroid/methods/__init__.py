"""The mathematics: arrays in, frozen results out. No files, no SQL, no models.

Throughout, N counts a cell's rows, d the width, K the values, and r the probe's rank. `codes`
gives each row's value as an index from 0 to K - 1. A rule's fields are named after thresholds.
"""
