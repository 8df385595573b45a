"""Serves a site's queue from one device. A worker knows the queue's URL, and no other secret."""
