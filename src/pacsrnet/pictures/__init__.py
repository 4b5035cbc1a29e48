"""Decoding pictures, their metadata and colours, reading a mask, and views of a picture."""
