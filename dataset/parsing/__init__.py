"""What the annotation formats share: a look at the start of a file, finding columns, and checking records."""
