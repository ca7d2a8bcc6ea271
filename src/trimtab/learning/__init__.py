"""From stored rows to gradient steps, whichever engine runs them."""
