"""Making the trained policies. Only `adb train` needs this, and only `ppo` needs torch."""
