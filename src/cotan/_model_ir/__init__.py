"""What a model is made of. The file formats read and write this, and `Model` wraps it for users."""
