"""`type: linear` and `type: tpr`: probes that are trained on some examples and scored on others."""
