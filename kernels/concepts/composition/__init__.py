"""Concepts and text joined by AND."""
