"""What games in Python need of C."""
