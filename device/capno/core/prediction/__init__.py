"""From breaths to the delay of the early alarm: patterns, history, features, score and policy."""
