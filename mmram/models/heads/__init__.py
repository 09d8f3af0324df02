"""Classification heads, their output contract, and the recovery decoder."""
