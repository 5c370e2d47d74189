"""Finding the images of a data set, and copying a sample of them into the store."""
