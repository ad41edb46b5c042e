"""ClickHouse: its tables and views, the rows that are sent, and the questions that it answers."""
