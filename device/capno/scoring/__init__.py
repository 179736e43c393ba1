"""Adapters between generated model modules and the portable core."""
