"""The plan of a job, its passes and its data consistency error."""
