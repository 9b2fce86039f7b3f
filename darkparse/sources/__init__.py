"""Images, folders, video and streams, as frames."""
