"""Label pictures by the concepts that explain them."""
