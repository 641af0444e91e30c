"""What a request costs, whether there is room for it, and its share of the engine."""
