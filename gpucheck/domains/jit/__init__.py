"""What Triton, torch.compile and extension builds need."""
