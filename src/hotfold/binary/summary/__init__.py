"""What a rewrite did, in plain numbers."""
