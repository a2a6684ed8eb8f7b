"""Results → plotly figures, and the report."""
