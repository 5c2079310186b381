"""`adb verify`: histories of a memory's own operations, generated, run, judged and shrunk."""
