"""The baseline methods of the tile paper and the marble paper, as published."""
