"""Other request formats, answered by a predictor: typed decisions and /v1/guard."""
