"""What users put in their graphs."""
