"""The GCN classifier."""
