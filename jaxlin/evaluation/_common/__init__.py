"""What all verbs share: reading arguments, metrics, and running many validations."""
