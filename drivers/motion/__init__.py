"""Stages, rotation mounts and object changers."""
