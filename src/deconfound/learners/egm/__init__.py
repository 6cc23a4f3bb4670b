"""CausalEGM: its networks, their training, and the estimator that users call."""
