import dbm.dumb


def keyed(address):
    """Each key of the application's key-value file is a place."""
    with dbm.dumb.open("notes", "r") as notes:
        for key, value in notes.items():
            yield f"key {key.decode()}", value
