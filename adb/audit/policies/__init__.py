"""Policies choose the questions, and when to commit a prediction."""

from adb.audit.policies.base import Policy
from adb.audit.policies.direct import direct

POLICIES: dict[str, Policy] = {"direct": direct}
