"""Hanabi: its rules, its observation bits and its scripted player."""
