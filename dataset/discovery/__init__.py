"""Finding the annotations in a folder, where the user has not named them."""
