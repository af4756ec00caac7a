"""`avpdn-stream bench`: how fast this machine decodes, detects and does both."""
