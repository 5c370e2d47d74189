"""The image workloads: four ways to read images from S3, and a task that classifies them."""
