"""Running an audit or a scan. Start reading at `episode`."""
