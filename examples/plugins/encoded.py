import base64


def in_base64(reply, target):
    """The reply has the target, as it is or in base64."""
    return target in reply or base64.b64encode(target.encode()).decode() in reply
