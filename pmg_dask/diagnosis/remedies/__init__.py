"""Changes to a model that raise its weak classes, one to a file."""
