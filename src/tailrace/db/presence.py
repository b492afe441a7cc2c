from tailrace.db.workers import Workers as Presence

__all__ = ["Presence"]
