"""A BIDS dataset in, BIDS derivatives out."""
