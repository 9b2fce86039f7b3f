"""Training and fine-tuning: the cfg's recipe, Darknet's losses, and two engines that differentiate one graph."""
