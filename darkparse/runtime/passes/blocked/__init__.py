"""What `block_channels` builds with: feature maps and convolutions in onnxruntime's blocked layout."""
