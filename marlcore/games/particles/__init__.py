"""The particle games, after mpe2's scenarios."""
