"""What lets torch.export take models as their authors write them."""
