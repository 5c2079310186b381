"""`adb serve`: starting a server that outlives the command, and finding it again."""
