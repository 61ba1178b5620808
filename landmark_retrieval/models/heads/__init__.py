"""What turns a backbone's features into one vector a photo."""
