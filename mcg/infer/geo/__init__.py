"""Objects on a map, from georeferenced rasters."""
