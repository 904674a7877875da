"""Finds where a wrong answer starts: the first layer of a program, or the first pass of a pipeline."""
