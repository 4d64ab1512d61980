"""Tokenizers, the Penn Treebank rules, CIDEr and text tables."""
