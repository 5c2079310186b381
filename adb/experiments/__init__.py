"""Experiments as data: reading their files, planning them and running them."""
