"""Reading containers and packets with FFmpeg, and noticing damage."""
