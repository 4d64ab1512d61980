"""`cap download`: fetching and unpacking public data sets."""
