"""The logit lens: what each layer would answer, if it were the last."""
