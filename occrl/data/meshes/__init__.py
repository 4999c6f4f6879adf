"""Views of meshes."""
