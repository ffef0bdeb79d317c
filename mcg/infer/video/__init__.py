"""Video files and tracking."""
