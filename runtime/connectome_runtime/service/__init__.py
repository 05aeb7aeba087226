"""Many scans: the watching service and the BIDS App."""
