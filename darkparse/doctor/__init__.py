"""`darkparse doctor`, which says "ok" only of what it has just done."""
