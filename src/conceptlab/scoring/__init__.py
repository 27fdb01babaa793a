"""Log-probabilities of token spans over a prefix tree."""
