"""Fast paths behind the plain functions of `layers.py`. Tests hold each pair equal, gradients included."""
