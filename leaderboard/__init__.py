"""The OpBoard site: a Django project and its one app. Nothing in here imports torch."""
