"""The search for the rows that changed: conjunctions of conditions, scanned and then tested."""
