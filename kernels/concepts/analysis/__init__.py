"""Where concepts are in a picture, what to call them, and how good they are."""
