"""From a study and its models' facts to a frozen graph of steps."""
