"""What a store holds besides features: which images, with which captions, groups and splits."""
