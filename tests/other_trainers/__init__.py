"""Trainers whose versions clash with the tests'. `make test-trainers` runs one `check_` file."""
