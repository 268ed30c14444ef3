"""Looking at a batch: as one picture, in a window, or in a video."""
