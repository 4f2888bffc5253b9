"""The verbs and their results. They never ask which model they hold."""
