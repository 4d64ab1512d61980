"""The light decoders, which learn their language from the training captions. Each model is one file or folder."""
