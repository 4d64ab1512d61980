"""Images and the frozen networks that read them."""
