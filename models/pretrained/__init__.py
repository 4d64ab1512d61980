"""The language half of a pretrained vision-language model, tuned with LoRA from its cached image tokens."""
