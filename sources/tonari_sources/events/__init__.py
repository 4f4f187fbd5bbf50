"""Reading tables of events: who had which item, when, and with what weight."""
