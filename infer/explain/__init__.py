"""What a decoder attended to for each word, as arrays and as pictures."""
