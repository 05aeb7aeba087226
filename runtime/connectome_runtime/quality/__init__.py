"""Checks that decide whether a scan's matrices can be trusted."""
