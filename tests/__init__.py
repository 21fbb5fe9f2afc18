"""Modules are imported by their path from the top, as headers are. ./dev and the guest put the top on the path."""
