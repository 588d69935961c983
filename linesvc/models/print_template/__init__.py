"""The print template scorer, which compares a printed tile with the mean of good tiles of its own face.

Points are (x, y) in pixels. Face coordinates are those of `PartImage.face`. Print coordinates are those of a
template's canvas, where sample (row, column) of a plane with a step of n pixels lies at (n column, n row).
"""
