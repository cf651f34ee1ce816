"""The hierarchical model with dust, host mass, selection and outliers."""
