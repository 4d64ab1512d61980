"""What the stages share: annotations, text, the store, errors and the choice of device."""
