"""Call-site splitting."""
