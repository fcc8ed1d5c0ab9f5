"""What classifiers share: their rows, held-out scores and decisions."""
