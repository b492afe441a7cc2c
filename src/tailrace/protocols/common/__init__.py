"""What several protocols share. No protocol imports another."""
