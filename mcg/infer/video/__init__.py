"""Video files, live streams and tracking."""
