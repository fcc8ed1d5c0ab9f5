"""Classifiers of images and of their pixels. Only `modules` and `training` import PyTorch."""
