"""Whole matchers for DETR-like models: the costs and their assignment in one native call."""

from occrl.detection._matcher import DetrMatcher
from occrl.detection._patch import TransformersPatch, patch_transformers

__all__ = ["DetrMatcher", "TransformersPatch", "patch_transformers"]
