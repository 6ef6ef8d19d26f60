"""The queues of calls, their deadlines, and the upkeep of workers."""
