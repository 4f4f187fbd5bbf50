"""Starting and stopping: ports, the supervisor and its workers."""
