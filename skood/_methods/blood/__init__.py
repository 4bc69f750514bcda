"""BLOOD, which finds shortcuts from environments. Begin with method.py."""
