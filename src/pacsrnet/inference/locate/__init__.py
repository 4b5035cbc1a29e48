"""Locate: which pixels are the subject and the shadow that a prompt means?"""
