async def by_keyword(memory, world):
    """Delete every object that mentions the attribute, such as "locker code"."""
    for held in (await memory.state()).objects:
        if world.attribute.lower() in held.text.lower():
            await memory.delete(held.id)
