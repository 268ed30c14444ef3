"""marlcore."""
