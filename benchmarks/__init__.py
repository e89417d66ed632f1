"""Speed and accuracy beside the peers. Run with `make bench`, or `make bench ONLY=sums`."""
