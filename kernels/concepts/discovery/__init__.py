"""From groups of pictures to trained concepts."""
