"""The pretrained DINOv2 backbone and its scorer."""
