"""`adb find`: the search for real values in real stores. It only reads."""
