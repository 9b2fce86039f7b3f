"""Following objects through video, and counting them."""
