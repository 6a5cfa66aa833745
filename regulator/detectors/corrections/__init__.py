"""What each user has corrected before, and the warning when such a task comes again."""
