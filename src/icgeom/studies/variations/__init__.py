"""Other tasks than the paper's: other walks, hidden nodes and new sentences."""
