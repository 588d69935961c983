"""Score normalisation, fusion, thresholding and segmentation, shared by all scorers."""
