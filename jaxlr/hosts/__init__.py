"""Jobs whose rows are divided among several processes."""
