"""Kotlin templates and the on-phone runners."""
