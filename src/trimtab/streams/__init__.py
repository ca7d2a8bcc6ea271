"""From the calls of a loop to the rows of a store."""
