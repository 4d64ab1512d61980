"""`cap demo`: the whole pipeline on drawn scenes."""
