"""From a picture to the network's input, and from its heads to boxes."""
