"""From an image to the network's input, and from its heads to boxes."""
