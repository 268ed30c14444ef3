"""The compiled rules of the particle games."""
