"""Facts about a function as it stands now, for the passes. The verifier uses none of them."""
