"""S3 stores, and the images in them."""
