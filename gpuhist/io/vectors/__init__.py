"""Points and polygons: reading them, and putting them on a pixel grid."""
