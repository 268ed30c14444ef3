"""The compiled rules of `hide_and_seek`."""
